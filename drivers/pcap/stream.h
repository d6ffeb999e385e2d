#pragma once

#include <stdio_ext.h>

#include <cstdio>
#include <filesystem>
#include <vector>

namespace weir::capture_file {

// Opens a stream for libpcap, which makes two stdio calls a frame: no locks, and a buffer that fits the L2
// cache. Null on failure, with errno set.
inline std::FILE* open_stream(const std::filesystem::path& path, const char* mode,
                              std::vector<char>& buffer) {
    std::FILE* file = std::fopen(path.c_str(), mode);
    if (file == nullptr) return nullptr;
    buffer.resize(std::size_t{128} << 10);
    std::setvbuf(file, buffer.data(), _IOFBF, buffer.size());
    __fsetlocking(file, FSETLOCKING_BYCALLER);
    return file;
}

}  // namespace weir::capture_file
