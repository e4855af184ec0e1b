# A Samba server on the instance's loopback. It shares the directory `share`, and a DFS link to it.

samba_up() {
	mkdir -p share links /var/{lib/samba/private,cache/samba,log/samba} /run/samba
	quietly mkfs.ext4 -qF -b 4096 -N 512 -O ^has_journal share.img 24M
	mount -o loop share.img share
	chmod 777 share
	ln -sf 'msdfs:127.0.0.1\share' links/link
	# The NT hash of "password".
	printf 'root:0:%s:%s:[U          ]:LCT-60000000:\n' XXXXXXXXXXXXXXXXXXXXXXXXXXXXXXXX \
		8846F7EAEE8FB117AD06BDD830B7586C >users
	cat >smb.conf <<-END
		[global]
		netbios name = server
		interfaces = 127.0.0.1/8
		bind interfaces only = yes
		smb ports = 445
		server min protocol = NT1
		server signing = auto
		passdb backend = smbpasswd:/work/users
		map to guest = bad user
		load printers = no
		disable spoolss = yes
		read only = no
		guest ok = yes
		[share]
		path = /work/share
		[links]
		path = /work/links
		msdfs root = yes
	END
	setsid smbd -F --no-process-group -s /work/smb.conf </dev/null &>/dev/null &
	echo $! >smbd.pid
	await grep -q ':01BD 0*:0000 0A' /proc/net/tcp
}

samba_down() {
	kill -- "-$(<smbd.pid)"
	await umount share 2>/dev/null
}
