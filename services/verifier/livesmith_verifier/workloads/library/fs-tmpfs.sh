# The file systems that live in memory: tmpfs with limits and huge pages, ramfs and hugetlbfs.
# options: TMPFS

make() {
	mkdir tmp ram huge
	mount -t tmpfs -o size=32m,nr_inodes=200,mode=755 tmpfs tmp
	mount -t ramfs -o mode=755 ramfs ram
	mount -t hugetlbfs -o size=4m,nr_inodes=60,pagesize=2m,mode=755 hugetlbfs huge
	fileops tmp fill
	fileops ram fill
}

use() {
	fileops tmp update all
	fileops ram update data mmap names orphans
	mount -o remount,size=7m,huge=never tmp
	fallocate -l 8M tmp/large
	mount -o remount,size=32m,huge=always tmp
	fallocate -l 2M tmp/large
	truncate -s 5000 tmp/large
	rm tmp/large
	mount -o remount,huge=never tmp
	stat -f -c '%T: %b blocks, %c inodes, %d free' tmp huge

	# No huge page is reserved, so these files stay holes.
	fileops huge entries locks
	truncate -s 4M huge/file
	fallocate -p -l 2M huge/file
	head -c 100 huge/file | cksum
	rm huge/file
}

destroy() {
	fileops tmp clear
	stat -f -c '%f of %b blocks and %d of %c inodes are free' tmp
	umount tmp ram huge
}
