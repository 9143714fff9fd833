//! Software steering: the driver writes steering entries (*STEs*) into the card's memory (*ICM*).
//!
//! ```text
//! flow table -> root entry --hit--> table[hash] --hit--> ... --hit--> TIR, flow table or drop
//!                                     | miss
//!                                   entry --miss--> ...
//! ```
//!
//! An entry compares 16 bytes of a frame's fields, which its *lookup type* selects, with its tag.
//! Formats 1 to 3 (ConnectX-6 Dx to 8) differ only in actions that change the frame, and the model
//! has none of those.

pub mod address;
pub mod entry;
pub mod icm;
pub mod lookup;
pub mod walk;
pub mod watch;

use std::ops::Range;

use self::address::Target;
use super::Mlx5;
use super::command::{Call, Outcome, Status, ensure, not_modelled, violation};
use super::layout::{create_sw_icm_in, flow_table, general, general_object, icm_address_out};
use super::objects::Kind;
use crate::range::{overlap, range_at};

/// The type of a general object, and its bit in `general_obj_types`.
pub const SW_ICM: u32 = 8;

impl Mlx5 {
    pub(super) fn steers_by_software(&self) -> bool {
        [flow_table::sw_owner, flow_table::sw_owner_v2]
            .iter()
            .any(|&owner| self.caps.receive_table(owner) != 0)
    }

    /// The function's number in the top 16 bits of a steering address.
    pub(super) fn gvmi(&self) -> u32 {
        self.caps.general(general::vhca_id)
    }

    /// Adds to the reply of CREATE_TIR or CREATE_FLOW_TABLE how an entry leads to the object.
    pub(super) fn report_icm_address(&self, call: &mut Call, target: Target) {
        if self.steers_by_software() {
            let address = target.address(self.gvmi());
            icm_address_out::icm_address_63_40.set(call.output, (address >> 40) as u32);
            icm_address_out::icm_address_39_32.set(call.output, (address >> 32) as u32);
            icm_address_out::icm_address_31_0.set(call.output, address as u32);
        }
    }

    fn check_object_type(&self, call: &Call) -> Outcome {
        let kind = call.op_mod;
        if kind != SW_ICM {
            return Err(not_modelled(format!("object type {kind:#x}")));
        }
        ensure!(
            self.caps.general(general::general_obj_types) >> kind & 1 != 0,
            BadParameter,
            "this card has no SW_ICM objects"
        );
        Ok(())
    }

    pub(super) fn create_sw_icm(&mut self, call: &mut Call) -> Outcome {
        self.check_object_type(call)?;
        let log_size = create_sw_icm_in::log_sw_icm_size.get(call.input);
        let start = create_sw_icm_in::sw_icm_start_addr.get64(call.input);
        let range = range_at(start, 1 << log_size.min(63));
        ensure!(
            log_size >= address::LOG_BLOCK && start.trailing_zeros() >= address::LOG_BLOCK,
            BadParameter,
            "{range:#x?} is not made of blocks of 2^{} bytes",
            address::LOG_BLOCK
        );
        ensure!(
            address::is_offered(&range),
            BadParameter,
            "2^{log_size} bytes at {start:#x} are outside the windows of software ICM"
        );
        let mut taken = self.live.steering.icm.objects.values();
        ensure!(
            !taken.any(|other| overlap(other, &range)),
            BadParameter,
            "2^{log_size} bytes at {start:#x} overlap another SW_ICM object"
        );
        let id = self.create(call, Kind::SwIcm, &[])?;
        self.live.steering.icm.objects.insert(id, range);
        Ok(())
    }

    pub(super) fn destroy_sw_icm(&mut self, call: &mut Call) -> Outcome {
        self.check_object_type(call)?;
        let id = general_object::obj_id.get(call.input);
        if let Some(entry) = self.live.steering.icm.linked_entry_of(id) {
            let text = format!("a flow table still leads to the entry at {entry:#x}");
            return Err(violation(Status::ResourceBusy, text));
        }
        self.live.registry.destroy((Kind::SwIcm, id))?;
        self.live.steering.icm.free(id);
        Ok(())
    }

    /// The SW_ICM object that a key of these addresses lies in.
    pub(super) fn sw_icm_under(&self, range: &Range<u64>) -> Outcome<u32> {
        self.live.steering.icm.object_of(range).ok_or_else(|| {
            let Range { start, end } = range;
            let text = format!("{start:#x}..{end:#x} is not inside one SW_ICM object");
            violation(Status::BadResource, text)
        })
    }

    /// Linux does not wait for its writes first, so this covers all whose doorbell has been rung.
    pub(super) fn sync_steering(&mut self, _: &mut Call) -> Outcome {
        ensure!(
            self.steers_by_software(),
            BadOpcode,
            "this card has no software steering"
        );
        self.live.steering.icm.sync();
        self.live.qps.values_mut().for_each(|qp| qp.note_sync());
        Ok(())
    }
}
