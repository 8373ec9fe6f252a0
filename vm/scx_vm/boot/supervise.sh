# Run the job's command and relay its streams. `job` holds the settings; see initramfs.py.
cd /run/scx-vm
. ./job

prepare() {
	ip link set lo up
	hostname scx-vm
	printf '\n127.0.0.1 scx-vm\n' >>/etc/hosts # torchrun waits for a name that resolves
	[ -z "$SCXCTL" ] || ln -s "$SCXCTL" bin/scxctl
	[ -z "$LIBBPF" ] || ln -sfn "$LIBBPF" "$SYSTEM_LIBBPF"
	if [ -n "$MODULES" ] && [ "$MODULES" != "/lib/modules/$RELEASE" ]; then
		mkdir -p "/lib/modules/$RELEASE"
		mount -o bind "$MODULES" "/lib/modules/$RELEASE"
	fi
}

# A bare systemd: none of the host's services, disks or clean-ups of /tmp.
become_systemd() {
	mount -t tmpfs -o mode=755 tmpfs /etc/systemd/system
	rm -f /etc/fstab /etc/crypttab /etc/machine-id /.dockerenv
	: >/etc/machine-id
	cp scx-vm.service /etc/systemd/system
	for unit in /lib/systemd/system/sysinit.target.wants/* tmp.mount timers.target; do
		case $unit in *journald*) ;; *) ln -s /dev/null "/etc/systemd/system/${unit##*/}" ;; esac
	done
	cd /
	export SYSTEMD_GENERATOR_PATH=/run/scx-vm/none
	exec "$SYSTEMD" --unit=scx-vm.service --show-status=no
}

# The host sends a length on a line, then that many bytes. Length 0 ends the input.
relay_input() {
	echo >&0 # greets the host, and returns once it is connected
	while read -r length && [ "$length" -gt 0 ]; do
		dd bs="$length" count=1 iflag=fullblock 2>/dev/null || break
	done
}

relay_output() {
	echo -1000 >/proc/self/oom_score_adj
	exec cat
}

if [ "$1" = prepare ]; then
	prepare
	[ -z "$SYSTEMD" ] || become_systemd
fi

until [ -n "$stdin" ] && [ -n "$stdout" ] && [ -n "$stderr" ]; do
	for port in /sys/class/virtio-ports/*; do
		read -r name <"$port/name" && export "$name=/dev/${port##*/}"
	done 2>/dev/null
done

mkfifo -m 666 in out err
exec 3>"$stdout" 4>"$stderr"
relay_input <>"$stdin" >in &
relay_output <out >&3 &
out_relay=$!
relay_output <err >&4 &
err_relay=$!

exec 5<in 6>out 7>err
if [ -n "$TERMINAL" ]; then
	exec 5<>/dev/hvc0 6>&5 7>&5
	stty $TERMINAL <&5
fi
(
	exec <&5 >&6 2>&7 3>&- 4>&- 5>&- 6>&- 7>&-
	cd "$WORKDIR" || exit 126
	job setsid ${TERMINAL:+-c}
)
status=$?
exec 5>&- 6>&- 7>&-

# What the command left running would hold the pipes open for ever.
kill -STOP -1
for process in /proc/[0-9]*; do
	case ${process#/proc/} in
	1 | $$) ;;
	"$out_relay" | "$err_relay") kill -CONT "${process#/proc/}" ;;
	*) kill -KILL "${process#/proc/}" ;;
	esac
done 2>/dev/null
wait "$out_relay" "$err_relay"
[ -z "$OUTPUT" ] || sync

# The marker tells the host that nothing more is on its way.
printf "$END%03d" "$status" >&3
printf "$END%03d" "$status" >&4
while :; do sleep 1000; done # until the host has read everything
