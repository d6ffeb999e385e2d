#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "drivers/verbs/device.h"
#include "pipeline/steering/steering.h"

namespace weir::verbs {

// The argument of `ibv_create_flow`: a header, and specs that follow it with no gaps.
class FlowSpec {
public:
    FlowSpec(const Device& device, std::uint16_t priority, ibv_flow_attr_type type = IBV_FLOW_ATTR_NORMAL,
             std::uint32_t flags = 0);

    FlowSpec& match(const HardwareMatch& match);
    FlowSpec& drop_and_count(ibv_counters* counters);

    // Throws CallError.
    [[nodiscard]] Owned<ibv_flow> attach(ibv_qp* qp) const;

private:
    template <typename Spec>
    void append(ibv_flow_spec_type type, Spec spec);
    void match_link(const HardwareMatch& match);
    void match_network(const HardwareMatch& match);
    void match_transport(const HardwareMatch& match);

    const Device* device_;
    ibv_flow_attr header_;
    std::vector<std::byte> specs_;
};

}  // namespace weir::verbs
