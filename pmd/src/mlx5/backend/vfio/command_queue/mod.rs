//! The command queue, through which firmware takes commands.
//!
//! It is one page of entries (slots). An entry holds the first 16 bytes of the input and of the
//! output, and points to chains of 512-byte mailboxes for the rest. The driver sets the entry's
//! ownership bit and rings the slot's doorbell bit. Firmware clears the ownership bit when it is
//! done.

#[cfg(test)]
mod trace_tests;

use super::init_segment;
use crate::bus::{Function, barrier};
use crate::error::Result;
use crate::layout::{Layout, Value};
use crate::mem::{Domain, Ring};
use crate::mlx5::layout::PAGE;
use crate::mlx5::layout::interface::*;

/// Which slot a command goes through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SlotKind {
    Regular = 0,
    /// The last slot is reserved for MANAGE_PAGES, which must run while another command waits for
    /// pages.
    Pages = 1,
    /// For the QUERY_PAGES that follows a failed MANAGE_PAGES, while the regular slot may be waiting.
    PageQuery = 2,
}

struct Slot {
    index: usize,
    /// The input chain, followed by the output chain. It is replaced only while the driver owns the
    /// slot.
    mailboxes: Option<Ring<MAILBOX_ALIGN>>,
    input_blocks: u32,
    reply_len: usize,
}

pub(super) struct CommandQueue {
    page: Ring<PAGE>,
    stride: usize,
    slots: [Slot; 3],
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
    /// Allocates the queue with the size and stride that the initialisation segment gives.
    pub fn new(function: &(dyn Function + 'static), domain: &Domain) -> Result<CommandQueue> {
        let slots = 1usize << init_segment::read(function, InitSegment::log_cmdq_size);
        let stride = 1usize << init_segment::read(function, InitSegment::log_cmdq_stride);
        if !(4..=32).contains(&slots) || stride < CommandEntry::SIZE || slots * stride > PAGE {
            return Err(function.protocol_error(format!(
                "firmware asks for a command queue of {slots} entries of {stride} bytes"
            )));
        }
        Ok(CommandQueue {
            page: Ring::new(domain, 1)?,
            stride,
            slots: [0, slots - 1, 1].map(|index| Slot {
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
    pub fn write_address(&self, function: &dyn Function) {
        let address = self.page.iova(0).0;
        let low = InitSegment::cmdq_phy_addr_31_12;
        init_segment::write(
            function,
            InitSegment::cmdq_phy_addr_63_32,
            (address >> 32) as u32,
        );
        init_segment::write(function, low, low.of(address as u32));
    }

    /// Hands a command to firmware. The previous command in this slot must have finished.
    pub fn post(
        &mut self,
        function: &dyn Function,
        kind: SlotKind,
        input: &[u8],
        reply_len: usize,
    ) -> Result<()> {
        // Firmware takes a zero token too, but a stale mailbox could then pass for a fresh one.
        self.token = self.token.checked_add(1).unwrap_or(1);
        let token = self.token;
        let slot = &mut self.slots[kind as usize];
        let (input_blocks, output_blocks) = (blocks_for(input.len()), blocks_for(reply_len));
        let blocks = input_blocks + output_blocks;
        let mailboxes = match &mut slot.mailboxes {
            Some(ring) if ring.len() >= blocks => ring,
            too_small => {
                // Teardown must not have to allocate, so the page slot starts out large enough for
                // the longest list of returned pages.
                let minimum = if kind == SlotKind::Pages { 64 } else { 16 };
                let len = blocks.next_power_of_two().max(minimum);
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
        init_segment::write(
            function,
            InitSegment::command_doorbell_vector,
            1 << slot.index,
        );
        Ok(())
    }

    /// Returns `None` while firmware owns the slot. After that it returns the reply, or the
    /// delivery status if firmware could not read the command.
    pub fn poll_reply(&self, kind: SlotKind) -> Option<Result<Vec<u8>, u8>> {
        let (slot, page) = (&self.slots[kind as usize], self.page.at(0));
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
