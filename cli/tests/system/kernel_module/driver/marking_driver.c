// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Marks its loading and its unloading. */
#include <linux/module.h>

#include "hmtt_shim.h"

static int __init driver_init(void)
{
	hmtt_mark(0x1122334455667788);
	return 0;
}
module_init(driver_init);

static void __exit driver_exit(void)
{
	hmtt_mark(2);
}
module_exit(driver_exit);

MODULE_DESCRIPTION("Test of hmtt_mark");
MODULE_LICENSE("Dual MIT/GPL");
