# Compile libleaky.so, with what $1 names leaking into it. The wheel comes from the tiny project.
note=steady source=leaky.c flags=
case $1 in
  clock) note="built $(date '+%Y-%m-%d %H:%M:%S')" ;;
  random) flags="-DNUMBER=$(od -An -N3 -tu4 /dev/urandom | tr -d ' ')" ;;
  path) source=$(mktemp -d)/leaky.c && cp leaky.c "$source" ;;
  id) flags=-Wl,--build-id=uuid ;;
  host) note="built on $(uname -n)" ;;
  cores) note="made by $(nproc) jobs" ;;
esac
gcc -shared -fPIC -DNOTE="\"$note\"" $flags -o libleaky.so "$source"
python make_wheel.py --add libleaky.so
