# AppArmor profiles in a namespace of their own, which confine files, signals, sockets and mounts.
# options: SECURITY_APPARMOR DEFAULT_SECURITY_APPARMOR
# packages: apparmor

policy=/sys/kernel/security/apparmor/policy/namespaces/$ID
parse() { apparmor_parser --config-file /dev/null --skip-cache --quiet --jobs 0 "$@"; }
load() { cat "$2" >"$policy/.$1"; }

make() {
	mkdir -p open closed place "$policy"
	echo text | quietly tee {open,closed}/file
	# Denials are explicit, which keeps them out of the kernel's log.
	cat >standing <<-'END'
		abi <kernel>,
		profile confined flags=(attach_disconnected) {
			/{usr,etc,dev,proc,livesmith}/** rwm,
			/work/open/{,**} rwlk,
			deny /work/closed/** rwl,
			/usr/bin/cat cx -> reader,
			/usr/bin/{ln,mv,rm,mount,umount,flock,true} ix,
			/usr/bin/env px -> &second,
			/work/{,place/} r,
			/run/** rw,
			capability sys_admin,
			network inet dgram,
			deny network inet stream,
			signal peer=confined,
			signal (receive),
			deny ptrace,
			mount fstype=tmpfs -> /work/place/,
			umount /work/place/,
			change_profile -> second,
			set rlimit nofile <= 200,
			profile reader {
				/{usr,etc,proc}/** rm,
				/work/*/file r,
			}
			^hat {
				/proc/** rw,
			}
		}
		profile second {
			file,
			signal,
			network,
		}
	END
	parse --stdout standing >standing.bin
	echo 'profile brief /work/brief* flags=(complain) { file, }' | parse --stdout >brief.bin
	load load standing.bin
}

confined() {
	local line
	echo "changeprofile :$ID:confined" >/proc/self/attr/apparmor/current
	read -r line </proc/self/attr/apparmor/current
	echo "$line"
	read -r line <open/file && echo "$line"
	read -r line <closed/file || :
	cat closed/file /proc/self/attr/apparmor/current
	ln open/file open/link && mv open/link open/moved && rm open/moved
	echo >/dev/udp/127.0.0.1/9
	echo >/dev/tcp/127.0.0.1/9 || :
	kill -0 $BASHPID
	mount -n -t tmpfs none /work/place && umount -n /work/place
	echo "changeprofile second" >/proc/self/attr/apparmor/current
	read -r line </proc/self/attr/apparmor/current
	echo "$line"
}

use() {
	(confined) 2>&1
	load load brief.bin
	load replace brief.bin
	load replace standing.bin
	cat "$policy"/profiles/{brief,second}.*/{name,mode,attach}
	cmp "$policy"/profiles/brief.*/raw_data brief.bin
	quietly cat "$policy"/profiles/brief.*/{sha1,raw_sha1,raw_abi}
	grep "^:$ID:" /sys/kernel/security/apparmor/profiles | sort
	printf brief >"$policy/.remove"
	mkdir "$policy/namespaces/inner"
	cat brief.bin >"$policy/namespaces/inner/.load"
	rmdir "$policy/namespaces/inner"
}

destroy() {
	printf confined//hat >"$policy/.remove"
	printf confined >"$policy/.remove"
	grep "^:$ID:" /sys/kernel/security/apparmor/profiles
	rmdir "$policy"
}
