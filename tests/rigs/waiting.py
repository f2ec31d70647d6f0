"""Wait for something to happen, and say what did not."""

import time


def wait_until(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return result


def while_running(process, condition, what):
    """The wait fails as soon as the process has ended. If it fails otherwise, the process is killed."""

    def check():
        result = condition()
        assert process.poll() is None, process.communicate()
        return result

    try:
        wait_until(check, what, 600)
    except BaseException:
        process.kill()
        raise
