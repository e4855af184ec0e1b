// SMBus transfers to a simulated I2C chip, and an EEPROM driver that is bound to another.
// options: I2C_STUB I2C_CHARDEV EEPROM_AT24
#include "steps.h"

#include <glob.h>
#include <linux/i2c-dev.h>
#include <linux/i2c.h>

enum { CHIP = 0x20, EEPROM = 0x50 };

static int stub_bus(void)
{
	glob_t names;
	int bus = -1;

	if (glob("/sys/class/i2c-dev/*/name", 0, NULL, &names))
		return -1;
	for (int i = 0; i < names.gl_pathc; i++)
		if (strstr(contents(names.gl_pathv[i]), "stub"))
			sscanf(names.gl_pathv[i], "/sys/class/i2c-dev/i2c-%d", &bus);
	globfree(&names);
	return bus;
}

static void transfers(int fd)
{
	int kinds[] = {I2C_SMBUS_BYTE_DATA, I2C_SMBUS_WORD_DATA, I2C_SMBUS_I2C_BLOCK_DATA};
	unsigned long functions;

	SHOW(ioctl(fd, I2C_FUNCS, &functions) ?: functions);
	TRY(ioctl(fd, I2C_SLAVE, CHIP));
	EACH(kind, kinds) {
		union i2c_smbus_data out = {.block = {3, 'a', 'b', 'c'}}, in = {.block = {3 * (*kind > 3)}};

		TRY(ioctl(fd, I2C_SMBUS, &(struct i2c_smbus_ioctl_data){I2C_SMBUS_WRITE, 8 * *kind, *kind, &out}));
		TRY(ioctl(fd, I2C_SMBUS, &(struct i2c_smbus_ioctl_data){I2C_SMBUS_READ, 8 * *kind, *kind, &in}));
		printf("kind %d: %d %.3s\n", *kind, in.block[0], in.block + 1);
	}
	// The adapter speaks only SMBus.
	SHOW(ioctl(fd, I2C_RDWR, &(struct i2c_rdwr_ioctl_data){&(struct i2c_msg){CHIP, 0, 1, (uint8_t[]){0}}, 1}));
}

void use(void)
{
	sh("modprobe i2c-stub chip_addr=%d,%d; modprobe --all i2c-dev at24", CHIP, EEPROM);
	int bus = stub_bus(), fd = TRY(open(text("/dev/i2c-%d", bus), O_RDWR));

	// The bus is shared, so instances take turns at it.
	TRY(lockf(fd, F_LOCK, 0));
	transfers(fd);
	put(text("/sys/bus/i2c/devices/i2c-%d/new_device", bus), "24c02 %#x", EEPROM);
	SHOW(ioctl(fd, I2C_SLAVE, EEPROM));
	put(text("/sys/bus/i2c/devices/%d-%04x/eeprom", bus, EEPROM), "stored");
	puts(contents(text("/sys/bus/i2c/devices/%d-%04x/eeprom", bus, EEPROM)));
	put(text("/sys/bus/i2c/devices/i2c-%d/delete_device", bus), "%#x", EEPROM);
	close(fd);
}
