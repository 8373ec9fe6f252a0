#!/bin/sh
# Slurm's Prolog and Epilog in one. Written by `scxctl slurm install`.
#
# Slurm drains a node whose hook fails or hangs. So this only notes the job, leaves the work to a
# process of its own, and always exits 0. That process logs to syslog as `scxctl`.
trap 'exit 0' EXIT
exec </dev/null >/dev/null 2>&1
export PATH=/usr/bin:/bin:/usr/sbin:/sbin @ENVIRONMENT@
cd /
umask 022

set -- @SCXCTL@ slurm sync @POLICY@
logged='"$0" "$@" 2>&1 | logger -t scxctl'
jobs=@JOBS@
case $SLURM_JOB_ID in '' | *[!0-9]*) exit ;; esac

case $SLURM_SCRIPT_CONTEXT in
prolog_slurmd)
	case " $SLURM_JOB_COMMENT $SLURM_JOB_CONSTRAINTS " in
	*[!A-Za-z0-9_-]@WORD@[!A-Za-z0-9_-]*)
		mkdir -p "$jobs" && true >"$jobs/$SLURM_JOB_ID" &&
			setsid sh -c "$logged &" "$@" --wait-for "$SLURM_JOB_ID"
	esac
	;;
epilog_slurmd)
	# Wait a little, so that the next job finds the node clean. The work goes on regardless.
	rm "$jobs/$SLURM_JOB_ID" &&
		timeout --foreground 5 setsid sh -c "$logged & wait" "$@"
	;;
esac
