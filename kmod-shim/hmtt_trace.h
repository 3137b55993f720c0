/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM hmtt

#if !defined(HMTT_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define HMTT_TRACE_H

#include <linux/tracepoint.h>

TRACE_EVENT(hmtt_mark,
	TP_PROTO(u64 value),
	TP_ARGS(value),
	TP_STRUCT__entry(__field(u64, value)),
	TP_fast_assign(__entry->value = value;),
	TP_printk("value=%llu", __entry->value)
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE hmtt_trace
#include <trace/define_trace.h>
