"""Configure, build and package TensorFlow, from 1.12 on."""

from collections.abc import Callable

from farm.config.matrix.cells import Cell
from farm.errors import did_you_mean
from farm.images.conda.layout import packages_of
from farm.model.image import CondaImage, LockedImage
from farm.model.job import Step
from farm.recipes.bazel import recipe as bazel
from farm.recipes.bazel.recipe import LEGACY_FILE, options_by_config
from farm.recipes.context import Complain, Context
from farm.recipes.tensorflow.answers import VERSION_FILES, Configuration, version_of
from farm.recipes.tensorflow.compat.tables import limits, series
from farm.runner.protocol import Configuring, encode

_OLDEST = (1, 12)
_FIRST_WITH_WHEEL_TARGET = (2, 17)
_FIRST_WITH_PYWRAP = (2, 20)
_PACKAGE = "tensorflow/tools/pip_package"
_QUICK_MSVC = ("--copt=/d2ReducedOptimizeHugeFunctions", "--host_copt=/d2ReducedOptimizeHugeFunctions")
_REPEATED = ("TF_CUDA_COMPUTE_CAPABILITIES", "HERMETIC_CUDA_COMPUTE_CAPABILITIES", "HERMETIC_CUDA_VERSION")
# The checks go by these settings, so the variables may not say otherwise.
_SETTING_FOR = {
    "TF_NEED_CUDA": "matrix.accelerator",
    "TF_CUDA_VERSION": "matrix.accelerator",
    "PYTHON_BIN_PATH": "matrix.python",
    "TF_CUDA_COMPUTE_CAPABILITIES": "build.tensorflow.capabilities",
    "HERMETIC_CUDA_COMPUTE_CAPABILITIES": "build.tensorflow.capabilities",
    "TF_OVERRIDE_EIGEN_STRONG_INLINE": "build.tensorflow.strong_inline",
    "TF_NEED_CLANG": "build.tensorflow.clang",
}
# In double quotes and with no others, it means the same to every shell.
_ONE_OPERATION = (
    'python -c "import tensorflow as tf; x = tf.add(1, 2); '
    'assert (x.numpy() if tf.executing_eagerly() else tf.Session().run(x)) == 3"'
)


def configuration(context: Context) -> Configuration | None:
    version = version_of(context.project)
    return Configuration(context, version) if version else None


def check(context: Context, complain: Complain) -> None:
    bazel.check_image(context, complain)
    if not (given := configuration(context)) or context.project.read("configure.py") is None:
        complain(
            "recipe",
            f"This source is not TensorFlow's: that has configure.py, and its version in {VERSION_FILES[0]} "
            f"or {VERSION_FILES[1]}. Set source.subdirectory, or use another recipe.",
        )
        return
    if given.release < _OLDEST:
        complain(
            "recipe", f'This recipe starts with TensorFlow 1.12, and this is {given.version}. Use "script".'
        )
    for variable in _SETTING_FOR.keys() & context.cell.build.env.keys():
        complain("env", f"The recipe sets {variable} itself. Remove it, and use {_SETTING_FOR[variable]}.")
    if context.cell.cuda and not (given.cudnn or given.downloads_cuda):
        complain(
            "image",
            f"TensorFlow {given.version} needs cuDNN, and the image {context.image.name} shows none. Add it "
            'there (cuda_packages = ["cudnn"]), or if it has one, give TF_CUDNN_VERSION in build.env.',
        )
    _check_settings(given, lambda text: complain("tensorflow", text))


def _check_settings(given: Configuration, complain: Callable[[str], None]) -> None:
    context, settings, processor = given.context, given.settings, given.context.cell.target.processor
    if settings.instruction_set.startswith("avx") and not processor.has_avx:
        complain(f'AVX is for x86 processors. Set instruction_set = "portable" for {processor.name} cells.')
    if settings.instruction_set not in given.system.flags:
        complain('MSVC has no native instruction set. Set instruction_set = "avx2" for Windows cells.')
    first = given.system.first_with_clang
    if settings.clang and given.release < series(first):
        complain(f"On this platform TensorFlow builds with Clang from {first} on. Remove clang.")
    elif settings.clang and _lacks_clang(context.image):
        complain(
            f'The image {context.image.name} has no Clang. Add "clangxx" to its packages, or remove clang.'
        )
    known = options_by_config(context.project).keys() - {""}
    # Commands may write further configs, and an old configure.py writes some itself.
    script = (context.project.read("configure.py") or b"").decode(errors="replace")
    for name in () if context.cell.build.before else settings.configs:
        if name not in known and f"'{name}'" not in script:
            complain(f"The source's .bazelrc has no config {name!r}. {did_you_mean(name, known)}")


def _lacks_clang(image: LockedImage) -> bool:
    """Only an image of packages says all that it has."""
    layers = image.layers if isinstance(image, CondaImage) else []
    names = {package.name for layer in layers for package in packages_of(layer)}
    return bool(names) and not any(name.startswith("clang") for name in names)


def requires(context: Context) -> tuple[str, ...]:
    release = _configured(context).release
    if release >= _FIRST_WITH_WHEEL_TARGET:
        return ()
    # The packaging program calls setup.py directly, which setuptools is giving up.
    packaging = ("setuptools<70", "wheel<0.44")
    if release >= limits().first_with_hermetic_python:
        return packaging
    # NumPy 1.19 changed a signature that older sources rely on. These Keras helpers do without Keras.
    numpy = "numpy<1.19" if release < (2, 3) else "numpy<2"
    keras = ("keras-preprocessing>=1.1", *(["keras-applications==1.0.8"] if release < (2, 2) else []))
    return (*packaging, numpy, "six", *keras, *(["packaging", "requests"] if release >= (2, 8) else []))


def default_test(cell: Cell) -> list[str]:
    return [_ONE_OPERATION]


def steps(context: Context) -> list[Step]:
    given, build = _configured(context), context.cell.build
    has_wheel_target = given.release >= _FIRST_WITH_WHEEL_TARGET
    target = f"//{_PACKAGE}:{'wheel' if has_wheel_target else 'build_pip_package'}"
    program = f"bazel-bin/{_PACKAGE}/build_pip_package{context.system.program_suffix}"
    package = context.runner("tensorflow", "package", program, given.settings.name)
    return [
        Step("configure", context.runner("tensorflow", "configure", encode(_orders(given)))),
        *bazel.building(context, [*flags(given), *build.flags], [target, *build.targets]),
        bazel.collecting(context) if has_wheel_target else Step("package", package),
    ]


def flags(given: Configuration) -> list[str]:
    """configure.py adds CUDA's config itself."""
    context, settings = given.context, given.settings
    version = series(context.image.tools.get("bazel", "0"))
    chosen = ["--config=opt", *(f"--config={name}" for name in settings.configs)]
    if context.cell.cuda and given.downloads_cuda and "cuda_wheel" in options_by_config(context.project):
        chosen.append("--config=cuda_wheel")
    if given.msvc_is_quick:
        chosen += _QUICK_MSVC
    if settings.clang and (given.can_download_clang or not given.system.downloads_clang):
        chosen.append(f"--config={given.system.clang_config}")
    if given.release >= limits().first_with_hermetic_python:
        names = ("HERMETIC_PYTHON_VERSION", "TF_PYTHON_VERSION")
        chosen += [f"--repo_env={name}={context.cell.python}" for name in names]
        # The source's CUDA configs have values of their own, which can come after those of configure.py.
        chosen += [
            f"--repo_env={name}={value}" for name, value in given.answers().items() if name in _REPEATED
        ]
    if given.release >= _FIRST_WITH_WHEEL_TARGET:
        chosen.append(f"--repo_env=WHEEL_NAME={settings.name}")
        return chosen + (["--repo_env=USE_PYWRAP_RULES=1"] if given.release >= _FIRST_WITH_PYWRAP else [])
    chosen += given.system.flags_before_wheel_target
    if version >= (1, 0):
        # The packaging program reads files that are not among its target's own outputs.
        chosen.append("--remote_download_outputs=all")
    if given.release == _OLDEST and version == (0, 20):
        chosen.append("--incompatible_remove_native_http_archive=false")
    return chosen


def _orders(given: Configuration) -> Configuring:
    """What the runner's `configure` needs. The machine's size is not in here, and so not in the key."""
    context = given.context
    # Old scripts compile Bazel's helper programs for this very processor, and those go into the cache too.
    unwanted = [] if given.settings.instruction_set == "native" else ["--host_copt=-march=native"]
    # Bazel stopped reading this file by itself in 0.19.
    lost_file = context.project.read(LEGACY_FILE) and series(context.image.tools["bazel"]) >= (0, 19)
    unwanted += _QUICK_MSVC if given.msvc_is_quick is False else ()
    megabytes = max(1, given.settings.memory_per_job >> 20)
    return Configuring(given.answers(), unwanted, megabytes, LEGACY_FILE if lost_file else None)


def _configured(context: Context) -> Configuration:
    given = configuration(context)
    assert given, "check refuses such a source"
    return given
