#!/busybox sh
# The guest's first process: make the host's files the root, then start supervise.sh.
# A failure here panics the kernel, and the host shows the console.
set -e
mount -t proc proc /proc
. /job

for module in /modules/*.ko; do
	[ ! -e "$module" ] || insmod "$module"
done

# The host's root is read-only. What the guest writes stays in its own memory.
options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o "$options,cache=loose,ro" host /host
mount -t tmpfs -o size=75% changes /changes
mkdir /changes/files /changes/work
mount -t overlay -o lowerdir=/host,upperdir=/changes/files,workdir=/changes/work root /new

cd /new
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
mkdir -p dev/pts dev/shm
mount -t devpts -o gid=5,mode=620,ptmxmode=666 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
mount -t tmpfs -o mode=755 tmpfs run
mount -t bpf bpf sys/fs/bpf || true
mount -t cgroup2 cgroup2 sys/fs/cgroup || true
mount -t debugfs debugfs sys/kernel/debug || true
mount -t tracefs tracefs sys/kernel/tracing || true
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr

for folder in "$WORKDIR" "$OUTPUT"; do
	case $folder in /run/* | /dev/shm/*)
		mkdir -p ".$folder"
		mount -o bind "/host$folder" ".$folder"
	esac
done
[ -z "$OUTPUT" ] || mount -t 9p -o "$options,cache=mmap" output ".$OUTPUT"

mkdir -p run/lock run/scx-vm/bin
cp /busybox /job /supervise.sh /scx-vm.service run/scx-vm
exec switch_root /new /run/scx-vm/busybox sh /run/scx-vm/supervise.sh prepare
