//! `--status`: lists the cards, as a table and as JSON.

use std::fmt::Write;

use anyhow::Result;
use mlx_pmd::{PciDevice, UnsupportedCard};
use serde_json::{Value, json};

pub const NO_CARD: &str = "no supported card is on the PCI bus";

/// Those of `devices` that the driver knows by name, and refuses.
pub fn unsupported_cards(devices: &[PciDevice]) -> Result<Vec<(&PciDevice, UnsupportedCard)>> {
    let mut cards = Vec::new();
    for device in devices {
        cards.extend(device.unsupported_card()?.map(|card| (device, card)));
    }
    Ok(cards)
}

pub fn table(devices: &[PciDevice]) -> Result<String> {
    if devices.is_empty() {
        return Ok(NO_CARD.into());
    }
    let mut text =
        String::from("Address       Card             Driver      Group  Node  Interfaces");
    let shown = |value: Option<String>| value.unwrap_or_else(|| "-".into());
    for device in devices {
        let mut interfaces = device.interfaces().join(" ");
        if let routed @ [_, ..] = &device.routed_interfaces()[..] {
            write!(interfaces, " (route on {})", routed.join(" "))?;
        }
        let line = format!(
            "{}  {:<16} {:<11} {:<6} {:<5} {interfaces}",
            device.address(),
            device.product()?.unwrap_or("not supported"),
            shown(device.driver()),
            shown(device.iommu_group().ok()),
            shown(device.numa_node().map(|node| node.to_string())),
        );
        write!(text, "\n{}", line.trim_end())?;
    }
    Ok(text)
}

/// Lists `devices`, and apart from them the unsupported cards among `considered`.
pub fn document(devices: &[PciDevice], considered: &[PciDevice]) -> Result<Value> {
    let entry = |device: &PciDevice| {
        Ok(json!({
            "address": device.address().to_string(),
            "product": device.product()?,
            "driver": device.driver(),
            "iommu_group": device.iommu_group().ok(),
            "numa_node": device.numa_node(),
            "interfaces": device.interfaces(),
            "routed": device.routed_interfaces(),
        }))
    };
    let unsupported = unsupported_cards(considered)?
        .into_iter()
        .map(|(device, card)| {
            let address = device.address().to_string();
            json!({"address": address, "product": card.product, "reason": card.reason})
        });
    Ok(json!({
        "devices": devices.iter().map(entry).collect::<Result<Vec<_>>>()?,
        "unsupported": unsupported.collect::<Vec<_>>(),
    }))
}
