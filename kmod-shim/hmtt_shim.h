/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#ifndef HMTT_SHIM_H
#define HMTT_SHIM_H

#include <linux/types.h>

/**
 * hmtt_mark() - put a tag in the capture, and its marker on the memory bus
 * @value: shown as the tag's value
 *
 * Does nothing unless `hmtt record` is running.
 *
 * Context: Any context. Does not sleep.
 */
void hmtt_mark(u64 value);

#endif
