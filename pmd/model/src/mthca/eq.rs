//! Event queues (EQs). The ports stay down, so the only event is the completion of a command.

use std::sync::atomic::{Ordering, fence};

use super::caps::{MSIX_VECTORS, Mode};
use super::layout::{event, queue};
use super::memory::Memory;
use super::ring::check_ring;
use super::tables::Tables;
use crate::icm::command::{Command, CommandResult, Status, ensure, not_modelled, violation};
use crate::icm::mpt_table::{Access, MptTable};
use crate::icm::mtt::Mtt;
use crate::icm::registers::Completion;
use crate::icm::table::ObjectTable;
use crate::layout::array;
use crate::range::range_at;

const COMMAND_EVENT: u32 = 0x0a;
/// Interrupt numbers from this one on select an MSI-X vector.
const MSIX: u32 = 128;
const UNMAP: u32 = 1 << 31;

pub struct Eq {
    context: [u8; queue::SIZE],
    pd: u32,
    /// One bit for each type of event that is mapped to this EQ.
    events: u64,
    producer: u32,
    pub consumer: u32,
    pub armed: bool,
}

/// The EQs that the card owns, by EQN.
pub type EqTable = ObjectTable<Eq>;

impl Eq {
    pub fn key(&self) -> u32 {
        queue::key.get(&self.context)
    }

    fn mask(&self) -> u32 {
        (1 << queue::log_size.get(&self.context)) - 1
    }

    fn pending(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) & self.mask()
    }
}

impl EqTable {
    /// Executes SW2HW_EQ.
    pub fn create(
        &mut self,
        memory: &Memory,
        mtt: Mtt,
        command: &Command,
        mode: Mode,
        tables: &Tables,
        keys: &MptTable,
    ) -> CommandResult {
        let number = command.in_mod;
        ensure!(
            number < tables.eq.count,
            BadIndex,
            "there is no EQ {number}"
        );
        tables.eq.require_usable(memory, number)?;
        ensure!(
            !self.contains_key(&number),
            BadResourceState,
            "the card already owns EQ {number}"
        );
        let context: [u8; queue::SIZE] = array(&command.input(mtt.dma, queue::SIZE)?, 0);
        let Some(vector) = queue::eq_interrupt.get(&context).checked_sub(MSIX) else {
            return Err(not_modelled("pin interrupts"));
        };
        ensure!(
            vector < MSIX_VECTORS.into(),
            BadParameter,
            "there is no vector {vector}"
        );
        let pd = match mode {
            Mode::Tavor => queue::tavor_eq_pd.get(&context),
            Mode::Arbel => queue::pd.get(&context),
        };
        check_ring(mtt, &context, pd, keys)?;
        let eq = Eq {
            context,
            pd,
            events: 0,
            producer: 0,
            consumer: 0,
            armed: queue::eq_armed.is_set(&context),
        };
        self.insert(number, eq);
        Ok(())
    }

    pub fn require(&mut self, number: u32) -> Result<&mut Eq, String> {
        let eq = self.get_mut(&number);
        eq.ok_or_else(|| format!("the card does not own EQ {number}"))
    }

    /// Executes HW2SW_EQ.
    pub fn destroy(&mut self, mtt: Mtt, command: &Command, used_by_cq: bool) -> CommandResult {
        let number = command.in_mod;
        let eq = self
            .require(number)
            .map_err(|text| violation(Status::BadResourceState, text))?;
        let context = eq.context;
        ensure!(!used_by_cq, ResourceBusy, "a CQ still uses EQ {number}");
        command.output(mtt.dma, &context)?;
        self.remove(&number);
        Ok(())
    }

    /// Executes MAP_EQ.
    pub fn map(&mut self, command: &Command) -> CommandResult {
        let (number, events) = (command.in_mod & !UNMAP, command.in_param);
        let eq = self
            .require(number)
            .map_err(|text| violation(Status::BadResourceState, text))?;
        eq.events &= !events;
        if command.in_mod & UNMAP == 0 {
            for (&index, eq) in self.iter_mut() {
                eq.events = eq.events & !events | if index == number { events } else { 0 };
            }
        }
        Ok(())
    }

    pub fn post_command_completion(
        &mut self,
        mtt: Mtt,
        completion: Completion,
        keys: &MptTable,
    ) -> Result<(), String> {
        let mut eqs = self.iter_mut();
        let (number, eq) = eqs
            .find(|(_, eq)| eq.events >> COMMAND_EVENT & 1 != 0)
            .ok_or("a command asked for an event, but no EQ takes those")?;
        let offset = u64::from(eq.producer & eq.mask()) * event::SIZE as u64;
        let slot = range_at(queue::start.get64(&eq.context) + offset, event::SIZE as u64);
        let (access, mut bus) = (Access::LocalWrite { pd: eq.pd }, 0);
        keys.translate(mtt, access, eq.key(), slot, |at, _| bus = at)?;
        let mut entry = [0; event::SIZE];
        mtt.dma.read(bus, &mut entry).map_err(|e| e.to_string())?;
        if eq.pending() == eq.mask() || !event::card_owns.is_set(&entry) {
            return Err(format!(
                "EQ {number} overran, or its entry was not handed back"
            ));
        }
        entry.fill(0);
        event::kind.set(&mut entry, COMMAND_EVENT);
        event::token.set(&mut entry, completion.token.into());
        event::status.set(&mut entry, completion.status.into());
        event::out_param.set64(&mut entry, completion.out_param);
        let (body, owner) = entry.split_at(event::SIZE - 1);
        mtt.dma.write(bus, body).map_err(|e| e.to_string())?;
        fence(Ordering::Release);
        mtt.dma
            .write(bus + body.len() as u64, owner)
            .map_err(|e| e.to_string())?;
        eq.producer = eq.producer.wrapping_add(1);
        Ok(())
    }

    /// Disarms each armed EQ that has entries, and returns a bit for each vector to raise.
    pub fn fire(&mut self) -> u64 {
        let mut vectors = 0;
        for eq in self.values_mut().filter(|eq| eq.armed && eq.pending() != 0) {
            eq.armed = false;
            vectors |= 1 << (queue::eq_interrupt.get(&eq.context) - MSIX);
        }
        vectors
    }
}
