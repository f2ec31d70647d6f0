# Power off at $1 (seconds since 1970), which $2 gives as a date. EC2 then terminates the instance.
# A machine that is past it, or that cannot have the timer, goes at once.
[ "$(date +%s)" -lt "$1" ] &&
  systemd-run --no-block --unit=wheelfarm-deadline --on-calendar="$2" systemctl poweroff ||
  systemctl --no-block poweroff
