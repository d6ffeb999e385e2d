#pragma once

#include "drivers/pcap/writer.h"
#include "tests/support/frames.h"

namespace weir::test {

inline void write_capture(const std::filesystem::path& path, const std::vector<Octets>& frames,
                          DurationNs gap_ns = microsecond_ns) {
    capture_file::Writer writer(path, path.string());
    TimeNs time_ns = second_ns;
    for (const Octets& frame : frames) {
        writer.write(
            {.time_ns = time_ns, .length = static_cast<std::uint32_t>(frame.size()), .bytes = frame});
        time_ns += gap_ns;
    }
    writer.flush();
}

}  // namespace weir::test
