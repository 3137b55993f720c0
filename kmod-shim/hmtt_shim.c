// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Maps the marker window uncached, which eBPF cannot do, so that each read of it reaches the bus.
 *
 * The hooks read the first half through the address in sysfs. Programs map the second half
 * through /dev/hmtt_window. Which address means what is the daemon's business.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/fs.h>
#include <linux/io.h>
#include <linux/ioport.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/sizes.h>
#include <linux/version.h>

#include <asm/e820/api.h>

#include "hmtt_shim.h"

#define CREATE_TRACE_POINTS
#include "hmtt_trace.h"

/* As MarkerWindow has them: a stream for a CPU and one for a thread, and the largest window. */
#define WINDOW_STEP SZ_512K
#define WINDOW_MAX SZ_1G

/* The memory map from before memmap= changed it. Linux 7 exports its table to KVM alone. */
#define FIRMWARE_MAP "/sys/firmware/memmap"

static char *window;
module_param(window, charp, 0444);
MODULE_PARM_DESC(window, "SIZE@ADDRESS of memory that memmap=SIZE$ADDRESS has reserved");

static u64 window_base;
static u64 window_size;
static void __iomem *window_mapping;

/* The daemon's hook on the tracepoint writes the marker: it alone knows the next number. */
void hmtt_mark(u64 value)
{
	trace_hmtt_mark(value);
}
EXPORT_SYMBOL_GPL(hmtt_mark);

static int window_mmap(struct file *file, struct vm_area_struct *vma)
{
	unsigned long half_pages = PHYS_PFN(window_size / 2);

	/* A private mapping could be made writable, and a write would put it in cached memory. */
	if (!(vma->vm_flags & VM_MAYSHARE) || (vma->vm_flags & (VM_WRITE | VM_EXEC)))
		return -EACCES;
	if (vma->vm_pgoff >= half_pages || vma_pages(vma) > half_pages - vma->vm_pgoff)
		return -EINVAL;

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 3, 0)
	vm_flags_clear(vma, VM_MAYWRITE | VM_MAYEXEC);
#else
	vma->vm_flags &= ~(VM_MAYWRITE | VM_MAYEXEC);
#endif
	vma->vm_page_prot = pgprot_noncached(vma->vm_page_prot);
	return remap_pfn_range(vma, vma->vm_start,
			       PHYS_PFN(window_base) + half_pages + vma->vm_pgoff,
			       vma->vm_end - vma->vm_start, vma->vm_page_prot);
}

static const struct file_operations window_operations = {
	.owner = THIS_MODULE,
	.mmap = window_mmap,
};

static ssize_t base_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return sysfs_emit(text, "%llu\n", window_base);
}
static DEVICE_ATTR_RO(base);

static ssize_t size_show(struct device *device, struct device_attribute *attribute, char *text)
{
	return sysfs_emit(text, "%llu\n", window_size);
}
static DEVICE_ATTR_RO(size);

static ssize_t kernel_address_show(struct device *device, struct device_attribute *attribute,
				   char *text)
{
	return sysfs_emit(text, "%lu\n", (__force unsigned long)window_mapping);
}
static DEVICE_ATTR_ADMIN_RO(kernel_address);

static struct attribute *window_attrs[] = {
	&dev_attr_base.attr,
	&dev_attr_size.attr,
	&dev_attr_kernel_address.attr,
	NULL,
};
ATTRIBUTE_GROUPS(window);

static struct miscdevice window_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "hmtt_window",
	.fops = &window_operations,
	.groups = window_groups,
	.mode = 0400,
};

/* Takes `$` as well as `@`, so that the value of memmap= can be pasted. */
static int __init parse_window(void)
{
	char *address, *rest;

	if (!window)
		goto malformed;
	window_size = memparse(window, &address);
	if (*address != '@' && *address != '$')
		goto malformed;
	window_base = memparse(++address, &rest);
	if (rest == address || *skip_spaces(rest))
		goto malformed;

	if (!window_size || window_size > WINDOW_MAX || !IS_ALIGNED(window_size, WINDOW_STEP)) {
		pr_err("the window's size must be a multiple of 512K, up to 1G\n");
		return -EINVAL;
	}
	if (!PAGE_ALIGNED(window_base) || window_base + window_size < window_base) {
		pr_err("the window must start at a page of physical memory\n");
		return -EINVAL;
	}
	return 0;

malformed:
	pr_err("name the reserved memory, such as window=32M@0x40000000\n");
	return -EINVAL;
}

/* The text of one of an entry's files, or false if there is none. */
static bool __init read_firmware_map(unsigned int entry, const char *field, char *text, size_t size)
{
	struct file *file;
	loff_t position = 0;
	ssize_t length;
	char path[64];

	snprintf(path, sizeof(path), FIRMWARE_MAP "/%u/%s", entry, field);
	file = filp_open(path, O_RDONLY, 0);
	if (IS_ERR(file))
		return false;
	length = kernel_read(file, text, size - 1, &position);
	filp_close(file, NULL);
	if (length < 0)
		return false;
	text[length] = '\0';
	return true;
}

/* Where the firmware's entry of RAM that holds `address` ends, or 0 if there is none. */
static u64 __init end_of_firmware_ram(u64 address)
{
	char type[32], start[32], end[32];
	unsigned int entry;
	u64 first, last;

	for (entry = 0; read_firmware_map(entry, "type", type, sizeof(type)); entry++) {
		if (sysfs_streq(type, "System RAM") &&
		    read_firmware_map(entry, "start", start, sizeof(start)) &&
		    read_firmware_map(entry, "end", end, sizeof(end)) &&
		    !kstrtou64(start, 0, &first) && !kstrtou64(end, 0, &last) &&
		    first <= address && address <= last)
			return last + 1;
	}
	if (!entry)
		pr_err("cannot read " FIRMWARE_MAP ": it needs sysfs and CONFIG_FIRMWARE_MEMMAP\n");
	return 0;
}

/*
 * Only DRAM that the firmware offered and the command line took away will do. The kernel's own
 * memory holds users' data, and a read of a device's registers can have effects.
 */
static int __init check_reserved(void)
{
	u64 page, ram_end = 0;

	for (page = window_base; page < window_base + window_size; page += PAGE_SIZE) {
		if (page >= ram_end)
			ram_end = end_of_firmware_ram(page);
		if (page + PAGE_SIZE > ram_end) {
			pr_err("%#llx is not usable DRAM: choose a range of System RAM\n", page);
			return -ENXIO;
		}
		if (!e820__mapped_any(page, page + PAGE_SIZE, E820_TYPE_RESERVED) ||
		    page_is_ram(PHYS_PFN(page))) {
			pr_err("%#llx is not reserved: boot with memmap=%lluK$%#llx\n", page,
			       window_size / SZ_1K, window_base);
			return -EBUSY;
		}
	}
	return 0;
}

static int __init shim_init(void)
{
	int error = parse_window() ?: check_reserved();

	if (error)
		return error;
	if (!request_mem_region(window_base, window_size, KBUILD_MODNAME)) {
		pr_err("another driver uses the window: see /proc/iomem\n");
		return -EBUSY;
	}
	window_mapping = ioremap(window_base, window_size);
	if (!window_mapping) {
		error = -ENOMEM;
		goto release;
	}
	error = misc_register(&window_device);
	if (error)
		goto unmap;
	return 0;

unmap:
	iounmap(window_mapping);
release:
	release_mem_region(window_base, window_size);
	return error;
}
module_init(shim_init);

/* The daemon keeps the device open, so no hook can be reading the window now. */
static void __exit shim_exit(void)
{
	misc_deregister(&window_device);
	iounmap(window_mapping);
	release_mem_region(window_base, window_size);
}
module_exit(shim_exit);

MODULE_DESCRIPTION("Uncached marker window for HMTT");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION("0.1.0");
