//! The command queue and its mailbox chains.

#[cfg(test)]
mod trace_tests;

use super::registers;
use crate::bus::{Function, barrier};
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::{Domain, Ring};
use crate::mlx5::layout::PAGE;
use crate::mlx5::layout::interface::*;

/// Which slot a command goes through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Regular = 0,
    /// The last slot, so that pages can be served while another command waits for them.
    Pages = 1,
}

struct Slot {
    index: usize,
    /// The input chain, then the output chain. Replaced only while the slot is ours.
    mailboxes: Option<Ring<MAILBOX_ALIGN>>,
    input_blocks: u32,
    reply_len: usize,
}

pub(super) struct CommandQueue {
    page: Ring<PAGE>,
    stride: usize,
    slots: [Slot; 2],
    token: u8,
    domain: Domain,
}

fn blocks_for(len: usize) -> u32 {
    len.saturating_sub(INLINE_BYTES).div_ceil(MAILBOX_BYTES) as u32
}

/// The entry's bytes, with the signature that makes their XOR all ones.
fn signed(entry: CommandEntry) -> [u8; CommandEntry::SIZE] {
    let unsigned = CommandEntry { sig: 0, ..entry }.to_bytes();
    let sig = !unsigned.iter().fold(0, |xor, byte| xor ^ byte);
    CommandEntry { sig, ..entry }.to_array()
}

impl CommandQueue {
    /// Allocates the queue in the shape that firmware asks for.
    pub fn new(function: &(dyn Function + 'static), domain: &Domain) -> Result<CommandQueue> {
        let slots = 1usize << registers::read(function, InitSegment::log_cmdq_size);
        let stride = 1usize << registers::read(function, InitSegment::log_cmdq_stride);
        if !(2..=32).contains(&slots) || stride < CommandEntry::SIZE || slots * stride > PAGE {
            return Err(function.protocol_error(format!(
                "firmware asks for a command queue of {slots} entries of {stride} bytes"
            )));
        }
        Ok(CommandQueue {
            page: Ring::new(domain, 1)?,
            stride,
            slots: [0, slots - 1].map(|index| Slot {
                index,
                mailboxes: None,
                input_blocks: 0,
                reply_len: 0,
            }),
            token: 0,
            domain: domain.clone(),
        })
    }

    /// Tells firmware where the queue is. Writing the low word starts it, so that comes last.
    pub fn announce(&self, function: &dyn Function) {
        let address = self.page.iova(0).0;
        let low = InitSegment::cmdq_phy_addr_31_12;
        registers::write(
            function,
            InitSegment::cmdq_phy_addr_63_32,
            (address >> 32) as u32,
        );
        registers::write(function, low, low.of(address as u32));
    }

    /// Hands a command to firmware. The lane's last command must have finished.
    pub fn post(
        &mut self,
        function: &dyn Function,
        lane: Lane,
        input: &[u8],
        reply_len: usize,
    ) -> Result<()> {
        // Firmware takes a zero token too, but a stale mailbox could then pass for a fresh one.
        self.token = self.token.checked_add(1).unwrap_or(1);
        let token = self.token;
        let slot = &mut self.slots[lane as usize];
        let (input_blocks, output_blocks) = (blocks_for(input.len()), blocks_for(reply_len));
        let blocks = input_blocks + output_blocks;
        let mailboxes = match &mut slot.mailboxes {
            Some(ring) if ring.len() >= blocks => ring,
            too_small => {
                // Closing must not need memory, so there is room for the longest list of returned pages.
                let least = if lane == Lane::Pages { 64 } else { 16 };
                let len = blocks.next_power_of_two().max(least);
                too_small.insert(Ring::new(&self.domain, len as usize)?)
            }
        };
        (slot.input_blocks, slot.reply_len) = (input_blocks, reply_len);

        let (inline, rest) = input.split_at(INLINE_BYTES);
        let chain = |first: u32, count: u32, data: &[u8]| {
            let link = |number| match number < count {
                true => mailboxes.iova(first + number).0,
                false => 0,
            };
            let mut chunks = data.chunks(MAILBOX_BYTES);
            for block_num in 0..count {
                let mut mailbox = Mailbox {
                    next: link(block_num + 1),
                    block_num,
                    token,
                    ..Mailbox::ZERO
                };
                let chunk = chunks.next().unwrap_or_default();
                mailbox.data[..chunk.len()].copy_from_slice(chunk);
                mailboxes
                    .at(first + block_num)
                    .write(0, &mailbox.to_bytes());
            }
            link(0)
        };
        let entry = signed(CommandEntry {
            kind: ENTRY_PCIE,
            inlen: input.len() as u32,
            in_ptr: chain(0, input_blocks, rest),
            input: std::array::from_fn(|i| inline[i]),
            out_ptr: chain(input_blocks, output_blocks, &[]),
            outlen: reply_len as u32,
            token,
            status_own: OWNED_BY_FIRMWARE,
            ..CommandEntry::ZERO
        });
        self.page.at(0).write(slot.index * self.stride, &entry);
        registers::write(
            function,
            InitSegment::command_doorbell_vector,
            1 << slot.index,
        );
        Ok(())
    }

    /// Once firmware has finished: the reply, or the status with which delivery failed.
    pub fn collect(&self, lane: Lane) -> Option<Result<Vec<u8>, u8>> {
        let (slot, page) = (&self.slots[lane as usize], self.page.at(0));
        let offset = slot.index * self.stride;
        let owner: u8 = page.load(offset + CommandEntry::status_own.last_byte());
        if owner & OWNED_BY_FIRMWARE != 0 {
            return None;
        }
        barrier::from_device();
        let mut entry = [0; CommandEntry::SIZE];
        page.read(offset, &mut entry);
        let entry = CommandEntry::decode(&entry);
        if entry.delivery_status() != 0 {
            return Some(Err(entry.delivery_status()));
        }
        let mut reply = vec![0; slot.reply_len];
        let (inline, rest) = reply.split_at_mut(INLINE_BYTES);
        inline.copy_from_slice(&entry.output);
        for (block, chunk) in (slot.input_blocks..).zip(rest.chunks_mut(MAILBOX_BYTES)) {
            let mailbox = slot.mailboxes.as_ref()?.at(block);
            mailbox.read(Mailbox::data.offset, chunk);
        }
        Some(Ok(reply))
    }
}
