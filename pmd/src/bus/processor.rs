//! What the processor's model says about its PCIe root complex.

/// The models of Intel's family 6 that DPDK's `mlx5_is_haswell_broadwell_cpu` lists.
const HASWELL: [u32; 4] = [0x3c, 0x3f, 0x45, 0x46];
const BROADWELL: [u32; 4] = [0x3d, 0x47, 0x4f, 0x56];

/// False on Haswell and Broadwell, whose root ports have a flow-control flaw that slows relaxed
/// writes down. Linux clears the enable bit of a function under them, but cannot for a virtual function.
pub(crate) fn suits_relaxed_ordering() -> bool {
    !intel_signature().is_some_and(is_haswell_or_broadwell)
}

/// The family, model and stepping of an Intel processor, as CPUID's leaf 1 gives them.
#[cfg(target_arch = "x86_64")]
fn intel_signature() -> Option<u32> {
    use std::arch::x86_64::__cpuid;
    let vendor = __cpuid(0);
    let name = [vendor.ebx, vendor.edx, vendor.ecx].map(u32::to_le_bytes);
    (name.as_flattened() == b"GenuineIntel").then(|| __cpuid(1).eax)
}

#[cfg(not(target_arch = "x86_64"))]
fn intel_signature() -> Option<u32> {
    None
}

fn is_haswell_or_broadwell(signature: u32) -> bool {
    let family = signature >> 8 & 0xf;
    let model = signature >> 12 & 0xf0 | signature >> 4 & 0xf;
    family == 6 && (HASWELL.contains(&model) || BROADWELL.contains(&model))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn haswell_and_broadwell_are_told_from_their_neighbours() {
        // A Core i7-4770, and Xeons E5 v3, E5 v4 and D-1500.
        for signature in [0x306c3, 0x306f2, 0x406f1, 0x50663] {
            assert!(is_haswell_or_broadwell(signature), "{signature:#x}");
        }
        // Ivy Bridge, Skylake, a Core 2 with Haswell's low digit, and another family.
        for signature in [0x306e4, 0x50654, 0x006f6, 0x30ff2] {
            assert!(!is_haswell_or_broadwell(signature), "{signature:#x}");
        }
    }

    #[test]
    fn this_processor_is_judged_by_the_model_that_linux_reports() {
        let text = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        let field = |name: &str| {
            let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
            pairs.find_map(|(key, value)| (key.trim() == name).then_some(value.trim()))
        };
        let listed = |model: &str| {
            [HASWELL, BROADWELL]
                .concat()
                .contains(&model.parse().unwrap())
        };
        let flawed = cfg!(target_arch = "x86_64")
            && (field("vendor_id"), field("cpu family")) == (Some("GenuineIntel"), Some("6"))
            && field("model").is_some_and(listed);
        assert_eq!(suits_relaxed_ordering(), !flawed);
    }
}
