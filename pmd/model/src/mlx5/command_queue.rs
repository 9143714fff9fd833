//! The command queue, which carries commands to firmware and replies back.
//!
//! Each slot holds the first 16 bytes of a command's input and output. The rest is in chains of
//! mailbox blocks. This file checks their tokens, numbers and signatures.

use std::ops::Range;

use super::layout::{access_register_in, command_entry as entry, header_in, mailbox};
use crate::corruption::Statement;
use crate::fault::Commands;
use crate::iommu::dma::{Dma, DmaError};
use crate::layout::be32;
use crate::range::{overlap, range_at};

pub const LOG_SLOTS: u32 = 5;
pub const LOG_STRIDE: u32 = 6;
const ACCESS_REG: u16 = 0x805;
/// The `op_mod` values of ACCESS_REG.
const WRITE_REGISTER: u32 = 0;
const READ_REGISTER: u32 = 1;
const MODIFY_NIC_VPORT_CONTEXT: u16 = 0x755;
/// The offset of `field_select` in the input of MODIFY_NIC_VPORT_CONTEXT.
const FIELD_SELECT: usize = 0x0c;
const PCI_TRANSPORT: u32 = 7;
const INLINE: usize = 16;
const BLOCK_DATA: usize = 512;
const BLOCK_ALIGNMENT: u64 = 1024;
const LENGTHS: Range<usize> = 8..1 << 26;

/// The delivery status in a command entry, when firmware could not read the command.
#[derive(Clone, Copy)]
pub enum DeliveryStatus {
    Signature = 0x1,
    Token = 0x2,
    BlockNumber = 0x3,
    OutputAlignment = 0x4,
    InputAlignment = 0x5,
    Firmware = 0x6,
    InputLength = 0x7,
    OutputLength = 0x8,
    ReservedField = 0x9,
    Descriptor = 0x10,
}

/// A delivery status, and a description of the driver's mistake.
pub struct DeliveryError(pub DeliveryStatus, pub String);

impl From<DmaError> for DeliveryError {
    fn from(error: DmaError) -> DeliveryError {
        DeliveryError(DeliveryStatus::Firmware, format!("mailbox {error}"))
    }
}

/// Fails the delivery of a command unless the condition holds.
macro_rules! require {
    ($condition:expr, $delivery:expr, $($text:tt)+) => {
        if !$condition {
            return Err(DeliveryError($delivery, format!($($text)+)));
        }
    };
}

/// One block of a mailbox chain, and the bus address that it was read from.
#[derive(PartialEq, Eq)]
struct Block {
    address: u64,
    bytes: [u8; mailbox::SIZE],
}

/// A copy of a command's entry and mailbox chains, as they were in the driver's memory.
#[derive(PartialEq, Eq)]
pub struct Message {
    entry: [u8; entry::SIZE],
    input: Vec<Block>,
    output: Vec<Block>,
}

#[derive(Default)]
pub struct CommandQueue {
    pub address: Option<u64>,
    /// One bit for each slot whose doorbell was rung and whose command has not started.
    pub rung: u32,
    pub hung: Vec<(u32, Message)>,
}

pub fn xor(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum ^ byte)
}

impl Message {
    /// Reads and checks the mailbox chains of a command entry.
    pub fn fetch(
        dma: Dma,
        entry: [u8; entry::SIZE],
        must_sign: bool,
    ) -> Result<Message, DeliveryError> {
        let transport = entry::transport.get(&entry);
        require!(
            transport == PCI_TRANSPORT,
            DeliveryStatus::Descriptor,
            "the entry's type is {transport}, not 7"
        );
        require!(
            entry::LAYOUT.undeclared_bits(&entry).is_none(),
            DeliveryStatus::ReservedField,
            "the entry has reserved bits set"
        );
        let signed = must_sign || entry::sig.is_set(&entry);
        require!(
            !signed || xor(&entry) == 0xff,
            DeliveryStatus::Signature,
            "the entry's signature is wrong"
        );
        let (input_len, output_len) = (
            entry::inlen.get(&entry) as usize,
            entry::outlen.get(&entry) as usize,
        );
        require!(
            LENGTHS.contains(&input_len),
            DeliveryStatus::InputLength,
            "the input length is {input_len}"
        );
        require!(
            LENGTHS.contains(&output_len),
            DeliveryStatus::OutputLength,
            "the output length is {output_len}"
        );

        let chain = |mut address: u64, len: usize, misaligned| {
            let mut blocks = Vec::new();
            for number in 0..len.saturating_sub(INLINE).div_ceil(BLOCK_DATA) {
                require!(
                    address != 0,
                    misaligned,
                    "a chain for {len} bytes ends after {number} blocks"
                );
                require!(
                    address.is_multiple_of(BLOCK_ALIGNMENT),
                    misaligned,
                    "mailbox {address:#x} is not aligned to 1024"
                );
                let mut bytes = [0; mailbox::SIZE];
                dma.read(address, &mut bytes)?;
                let found = mailbox::block_num.get(&bytes) as usize;
                require!(
                    found == number,
                    DeliveryStatus::BlockNumber,
                    "block {number} of a chain is numbered {found}"
                );
                require!(
                    mailbox::token.get(&bytes) == entry::token.get(&entry),
                    DeliveryStatus::Token,
                    "block {number} lacks the entry's token"
                );
                require!(
                    mailbox::LAYOUT.undeclared_bits(&bytes).is_none(),
                    DeliveryStatus::ReservedField,
                    "block {number} has reserved bits set"
                );
                let signed =
                    must_sign || mailbox::sig.is_set(&bytes) || mailbox::ctrl_sig.is_set(&bytes);
                let intact =
                    xor(&bytes) == 0xff && xor(&bytes[BLOCK_DATA..mailbox::SIZE - 1]) == 0xff;
                require!(
                    !signed || intact,
                    DeliveryStatus::Signature,
                    "the signature of block {number} is wrong"
                );
                blocks.push(Block { address, bytes });
                address = mailbox::next.get64(&bytes);
            }
            Ok(blocks)
        };
        let input = chain(
            entry::in_ptr.get64(&entry),
            input_len,
            DeliveryStatus::InputAlignment,
        )?;
        let output = chain(
            entry::out_ptr.get64(&entry),
            output_len,
            DeliveryStatus::OutputAlignment,
        )?;
        Ok(Message {
            entry,
            input,
            output,
        })
    }

    pub fn input(&self) -> Vec<u8> {
        let mut input = entry::input.bytes(&self.entry).to_vec();
        for block in &self.input {
            input.extend_from_slice(mailbox::data.bytes(&block.bytes));
        }
        input.truncate(entry::inlen.get(&self.entry) as usize);
        input
    }

    pub fn opcode(&self) -> u16 {
        header_in::opcode.get(entry::input.bytes(&self.entry)) as u16
    }

    /// Whether this command is one of `commands`.
    pub fn is_among(&self, commands: Commands) -> bool {
        let input = entry::input.bytes(&self.entry);
        let (opcode, op_mod) = (self.opcode(), header_in::op_mod.get(input));
        let accesses = |id: u16, direction| {
            (opcode, op_mod) == (ACCESS_REG, direction)
                && access_register_in::register_id.get(input) == u32::from(id)
        };
        match commands {
            Commands::Opcode(wanted) => opcode == wanted,
            Commands::OpMod(wanted, modifier) => (opcode, op_mod) == (wanted, modifier.into()),
            Commands::RegisterRead(id) => accesses(id, READ_REGISTER),
            Commands::RegisterWrite(id) => accesses(id, WRITE_REGISTER),
            Commands::VportFields(fields) => {
                opcode == MODIFY_NIC_VPORT_CONTEXT && be32(input, FIELD_SELECT) & fields != 0
            }
        }
    }

    /// Identifies the reply for the corruption hook.
    pub fn statement(&self) -> Statement {
        let input = entry::input.bytes(&self.entry);
        let opcode = header_in::opcode.get(input) as u16;
        let subject = match opcode {
            ACCESS_REG => access_register_in::register_id.get(input),
            _ => header_in::op_mod.get(input),
        } as u16;
        Statement::Reply { opcode, subject }
    }

    pub fn output_len(&self) -> usize {
        entry::outlen.get(&self.entry) as usize
    }

    /// Writes the output's mailbox blocks, and returns the entry with the start of the output in
    /// it.
    pub fn reply(
        mut self,
        dma: Dma,
        output: &[u8],
        sign: bool,
    ) -> Result<[u8; entry::SIZE], DmaError> {
        let (inline, rest) = output.split_at(output.len().min(INLINE));
        entry::output.bytes_mut(&mut self.entry)[..inline.len()].copy_from_slice(inline);
        for (Block { address, bytes }, data) in self.output.iter_mut().zip(rest.chunks(BLOCK_DATA))
        {
            bytes[..data.len()].copy_from_slice(data);
            if sign {
                let control = !xor(&bytes[BLOCK_DATA..mailbox::SIZE - 2]);
                mailbox::ctrl_sig.set(bytes, control.into());
                let whole = !xor(&bytes[..mailbox::SIZE - 1]);
                mailbox::sig.set(bytes, whole.into());
            }
            dma.write(*address, bytes)?;
        }
        Ok(self.entry)
    }
}

impl CommandQueue {
    /// Handles the command doorbell, which has one bit for each slot.
    pub fn ring(&mut self, slots: u32) -> Result<(), String> {
        let owned = self
            .hung
            .iter()
            .fold(self.rung, |owned, (slot, _)| owned | 1 << slot);
        self.rung |= slots & !owned;
        match slots & owned {
            0 => Ok(()),
            twice => Err(format!(
                "command slot {} was rung while firmware owned it",
                twice.trailing_zeros()
            )),
        }
    }

    /// Whether firmware has started a command with this opcode and not completed it.
    pub fn is_busy_with(&self, opcode: u16) -> bool {
        (self.hung.iter()).any(|(_, message)| message.opcode() == opcode)
    }

    pub fn is_idle(&self) -> bool {
        self.rung == 0 && self.hung.is_empty()
    }

    /// Whether the queue, or a mailbox of a hung command, overlaps `range`.
    pub fn overlaps(&self, range: &Range<u64>, enabled: bool) -> bool {
        let queue = self.address.filter(|_| enabled || !self.is_idle());
        let mut blocks = self
            .hung
            .iter()
            .flat_map(|(_, message)| message.input.iter().chain(&message.output));
        queue.is_some_and(|address| overlap(&range_at(address, 4096), range))
            || blocks.any(|block| overlap(&range_at(block.address, mailbox::SIZE as u64), range))
    }

    pub fn slot_address(&self, slot: u32) -> u64 {
        self.address.unwrap_or_default() + u64::from(slot << LOG_STRIDE)
    }

    pub fn read_entry(&self, dma: Dma, slot: u32) -> Result<[u8; entry::SIZE], DmaError> {
        let mut entry = [0; entry::SIZE];
        dma.read(self.slot_address(slot), &mut entry)
            .map(|()| entry)
    }
}
