"""Parse a trace with Perfetto's own schema, and print what its timeline would show."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

trace = Trace.FromString(Path(sys.argv[1]).read_bytes())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "some fields are not in the schema"

tracks, events = {}, []
for packet in trace.packet:
    assert packet.trusted_packet_sequence_id
    if packet.HasField("track_descriptor"):
        track = packet.track_descriptor
        name = track.name or track.process.process_name or str(track.thread.tid)
        parent = tracks[track.parent_uuid] + "/" if track.parent_uuid else ""
        tracks[track.uuid] = parent + name
    else:
        event = packet.track_event
        events.append((packet.timestamp, tracks[event.track_uuid], event))

slices, arrows, flows, levels = [], [], {}, {}
begun, volumes, times = defaultdict(list), defaultdict(float), defaultdict(list)
for time, track, event in sorted(events, key=lambda entry: entry[0]):
    if event.type == TrackEvent.TYPE_SLICE_BEGIN:
        begun[event.track_uuid].append((time, event.name))
    elif event.type == TrackEvent.TYPE_SLICE_END:
        start, name = begun[event.track_uuid].pop()
        slices.append([track, name, time - start])
    elif event.type == TrackEvent.TYPE_COUNTER:
        since, megabytes_a_second = levels.get(track, (time, 0))
        volumes[track] += megabytes_a_second * (time - since) / 1000
        times[track].append(time)
        levels[track] = time, event.double_counter_value
    flows.update({flow: track for flow in event.flow_ids})
    arrows += [[flows.pop(flow), track] for flow in event.terminating_flow_ids]

assert not any(begun.values()) and not any(level for _, level in levels.values())
volumes = {track: round(volume) for track, volume in volumes.items()}
print(
    json.dumps({"slices": slices, "arrows": arrows, "bytes": volumes, "times": times})
)
