//! Which functions can be bonded, by the conditions that Linux sets.

use std::sync::Arc;

use crate::bus::PciAddress;
use crate::error::{Error, Feature, Result};
use crate::mlx5::{Card, vport};

/// Why the function can be in no bond.
pub(in crate::mlx5) fn lacks(card: &Card) -> Option<String> {
    let general = &card.backend.caps().general;
    Some(match general.num_lag_ports {
        _ if !general.vport_group_manager => "it lacks the capability vport_group_manager, as \
            every virtual function does; bond the physical functions"
            .into(),
        _ if !general.lag_master => "its firmware lacks the capability lag_master".into(),
        2 => return None,
        ports => format!("its capability num_lag_ports is {ports}, and a bond needs 2"),
    })
}

/// Its port's place on the card, from 0. Older firmware leaves that to the PCI function's number.
fn place(card: &Card) -> Option<u8> {
    let address = card.backend.name().parse::<PciAddress>().ok();
    let native = card.backend.caps().general.native_port_num;
    (native.checked_sub(1)).or(address.map(|address| address.function()))
}

pub(crate) fn check_pair(cards: [&Arc<Card>; 2]) -> Result<()> {
    for card in cards {
        if let Some(reason) = lacks(card) {
            let what = format!("cannot be bonded: {reason}");
            return Err(card.backend.unsupported(Feature::Bond, what));
        }
    }
    let [first, second] = cards.map(|card| card.backend.name());
    let refuse = |why| {
        Err(Error::invalid(format!(
            "cannot bond {first} and {second}: {why}"
        )))
    };
    if Arc::ptr_eq(cards[0], cards[1]) {
        return refuse("that is one function twice; open the card's other one".into());
    }
    let guid = |card: &Card| vport::context(&card.backend).map(|it| it.system_image_guid);
    match (guid(cards[0])?, guid(cards[1])?) {
        (0, 0) => return refuse("firmware gives no GUID to show that they are of one card".into()),
        (one, other) if one != other => {
            return refuse(format!(
                "they are not functions of one card (system image GUIDs {one:#x} and {other:#x})"
            ));
        }
        _ => {}
    }
    let roce = cards.map(|card| card.backend.caps().general.roce);
    match cards.map(|card| place(card)) {
        [Some(1), Some(0)] => refuse(format!(
            "{second} has the card's first port, so give it first"
        )),
        [Some(1..), _] | [_, Some(0 | 2..)] => {
            refuse("they do not have the card's first and second port".into())
        }
        _ if roce[0] != roce[1] => refuse("only one of them has the capability roce".into()),
        _ => Ok(()),
    }
}
