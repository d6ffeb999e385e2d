#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "app/capture/batch.h"

// The blocks of a pcapng file, which libpcap reads but cannot write. Each port is an interface.
namespace weir::pcapng {

void append_header(std::string& out, std::span<const std::string> port_names, std::uint32_t snap_bytes);
// Its comment names the point, the class and the reason. `missed` counts the frames lost just before it.
void append_frame(std::string& out, const NamedFrame& named, std::uint64_t missed);
void append_statistics(std::string& out, TimeNs time_ns, std::uint64_t missed);

}  // namespace weir::pcapng
