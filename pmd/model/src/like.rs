//! Chooses the profile and the options that come nearest to a [reported card](CardReport).

use std::sync::Arc;

use crate::card_report::CardReport;
use crate::mlx5::general;
use crate::options::Options;
use crate::profile::Profile;

/// The BAR that shows a Tavor's memory.
const DDR_BAR: usize = 4;

/// The profile supplies what no capability says, such as the port's speeds.
fn mlx5_profile(device: u16, general: &[u8]) -> Profile {
    // Later cards go by their capabilities, because their virtual functions share one id.
    match (device, general::steering_format_version.get(general)) {
        (0x1013..=0x1016, _) => Profile::Cx4,
        (_, 0) => Profile::Cx5,
        (_, 1) => Profile::Cx6dx,
        (_, 2) => Profile::Cx7,
        _ => Profile::Cx8,
    }
}

pub fn options_like(report: &CardReport) -> Options {
    let device = report.device_id();
    let options = match report.reply("QUERY_HCA_CAP", 1) {
        Some(general) => Options {
            vf: !general::vport_group_manager.is_set(general),
            infiniband: !general::port_type.is_set(general),
            ..Options::new(mlx5_profile(device, general))
        },
        None if report.reply("QUERY_DDR", 0).is_some() => Options {
            hidden_ddr: report.bar_sizes[DDR_BAR] == 0,
            ..Options::new(Profile::Tavor)
        },
        // ConnectX-3 has ids in this range, and no InfiniHost has.
        None if (0x1000..=0x1010).contains(&device) => Options::new(Profile::Cx3),
        None => Options::new(Profile::Arbel),
    };
    Options {
        like: Some(Arc::new(report.clone())),
        ..options
    }
}
