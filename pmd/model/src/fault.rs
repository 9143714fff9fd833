//! Faults that a test can inject.

use std::time::Duration;

use crate::corruption::CorruptionHook;

/// Something that goes wrong through no fault of the driver, so it is no violation.
///
/// A reset ends only [`DeadFirmware`](Fault::DeadFirmware), [`HangUmr`](Fault::HangUmr) and the
/// commands that hang.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// One command fails without taking effect.
    FailCommand {
        /// Which commands count; `None` counts all.
        opcode: Option<u16>,
        /// How many of them pass first.
        skip: u32,
        /// The command's status.
        status: u8,
        /// The command's syndrome.
        syndrome: u32,
    },
    /// One command stays with firmware until [`CompleteHung`](Fault::CompleteHung) or a reset.
    HangCommand {
        /// Which commands count; `None` counts all.
        opcode: Option<u16>,
        /// How many of them pass first.
        skip: u32,
    },
    /// Commands that hang take effect and complete in the next step.
    CompleteHung,
    /// One command hangs, and completes once the host has [waited](crate::Model::wait) for `time`.
    SlowCommand {
        /// How many commands pass first.
        skip: u32,
        /// How long it takes.
        time: Duration,
    },
    /// The function's [address space](crate::Iommu) refuses one mapping, with `ENOMEM`.
    FailMapping {
        /// How many pass first.
        skip: u32,
    },
    /// The next send request, a UMR included, completes in error and stops its queue.
    SendError {
        /// The completion's syndrome.
        syndrome: u8,
        /// The completion's vendor syndrome.
        vendor: u8,
    },
    /// UMR queue pairs neither execute nor flush requests, until the function is reset.
    HangUmr,
    /// The next frame completes in error. Syndromes 2, 4 and 5 also stop its queue.
    ReceiveError {
        /// The completion's syndrome.
        syndrome: u8,
        /// The completion's vendor syndrome.
        vendor: u8,
    },
    /// The next receive completion reports this byte count.
    ReceiveLength(u32),
    /// The completion queue that is written next overruns instead. It takes no more completions,
    /// and an event says so.
    CompletionOverrun,
    /// The cable is plugged in or pulled.
    Link(bool),
    /// An mlx5 port's module is plugged in, or pulled, which also takes the link down.
    Module(bool),
    /// An mlx5 port counts pause frames, which hold nothing up. As IEEE 802.3 has it, they are also
    /// among the port's good frames, with 64 bytes each.
    PauseFrames {
        /// How many arrived.
        received: u32,
        /// How many the port sent.
        sent: u32,
    },
    /// Firmware asks for pages, or offers them back if negative. From the event that announces a
    /// positive request until its answer, other commands stall.
    RequestPages(i32),
    /// The health counter stops and no command completes, until a reset. Queues keep running.
    DeadFirmware,
    /// The function falls off the bus: reads give all ones, writes are lost and DMA stops.
    AllOnes,
    /// The last bit of every frame sent is flipped, whether it leaves or is looped back.
    CorruptPayload,
}

/// What becomes of a command that a fault strikes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum CommandFault {
    Fail { status: u8, syndrome: u32 },
    Hang,
}

#[derive(Debug)]
struct PendingCommandFault {
    opcode: Option<u16>,
    skip: u32,
    effect: CommandFault,
    /// How long a command hangs, if not for ever.
    time: Option<Duration>,
}

/// The faults in force.
#[derive(Debug, Default)]
pub(crate) struct Faults {
    command_faults: Vec<PendingCommandFault>,
    pub corruption: CorruptionHook,
    pub complete_hung: bool,
    /// How much longer a slow command takes.
    slow_command_left: Option<Duration>,
    /// How many mappings pass before one fails.
    mappings_before_failure: Option<u32>,
    pub send_error: Option<(u8, u8)>,
    pub hang_umr: bool,
    pub receive_error: Option<(u8, u8)>,
    pub receive_length: Option<u32>,
    pub cq_overrun: bool,
    pub cable_pulled: bool,
    second_cable_pulled: bool,
    pub module_pulled: bool,
    /// Received and sent, and not yet counted.
    pub pause_frames: [u64; 2],
    pub page_request: Option<i32>,
    pub dead_firmware: bool,
    pub all_ones: bool,
    pub corrupt_payload: bool,
}

impl Faults {
    pub fn is_unplugged(&self, port: usize) -> bool {
        [self.cable_pulled, self.second_cable_pulled][port]
    }

    /// Only the link belongs to `port`. The other faults are the function's.
    pub fn add(&mut self, fault: Fault, port: usize) {
        match fault {
            Fault::FailCommand {
                opcode,
                skip,
                status,
                syndrome,
            } => {
                let effect = CommandFault::Fail { status, syndrome };
                self.command_faults.push(PendingCommandFault {
                    opcode,
                    skip,
                    effect,
                    time: None,
                });
            }
            Fault::HangCommand { opcode, skip } => self.command_faults.push(PendingCommandFault {
                opcode,
                skip,
                effect: CommandFault::Hang,
                time: None,
            }),
            Fault::SlowCommand { skip, time } => self.command_faults.push(PendingCommandFault {
                opcode: None,
                skip,
                effect: CommandFault::Hang,
                time: Some(time),
            }),
            Fault::FailMapping { skip } => self.mappings_before_failure = Some(skip),
            Fault::CompleteHung => self.complete_hung = true,
            Fault::SendError { syndrome, vendor } => self.send_error = Some((syndrome, vendor)),
            Fault::ReceiveError { syndrome, vendor } => {
                self.receive_error = Some((syndrome, vendor))
            }
            Fault::HangUmr => self.hang_umr = true,
            Fault::ReceiveLength(length) => self.receive_length = Some(length),
            Fault::CompletionOverrun => self.cq_overrun = true,
            Fault::Link(up) if port == 1 => self.second_cable_pulled = !up,
            Fault::Link(up) => self.cable_pulled = !up,
            Fault::Module(present) => self.module_pulled = !present,
            Fault::PauseFrames { received, sent } => {
                self.pause_frames[0] += u64::from(received);
                self.pause_frames[1] += u64::from(sent);
            }
            Fault::RequestPages(count) => self.page_request = Some(count),
            Fault::DeadFirmware => self.dead_firmware = true,
            Fault::AllOnes => self.all_ones = true,
            Fault::CorruptPayload => self.corrupt_payload = true,
        }
    }

    pub fn pass_time(&mut self, time: Duration) {
        if let Some(left) = self.slow_command_left {
            self.slow_command_left = left.checked_sub(time);
            self.complete_hung |= self.slow_command_left.is_none();
        }
    }

    /// Counts a mapping, and tells whether it fails.
    pub fn refuses_mapping(&mut self) -> bool {
        let due = self.mappings_before_failure == Some(0);
        self.mappings_before_failure = self
            .mappings_before_failure
            .and_then(|skip| skip.checked_sub(1));
        due
    }

    /// Counts a command against every trap, and springs the first that is due.
    pub fn take_command_fault(&mut self, opcode: u16) -> Option<CommandFault> {
        let mut effect = None;
        self.command_faults.retain_mut(|pending| {
            if pending.opcode.is_some_and(|wanted| wanted != opcode) {
                return true;
            }
            if pending.skip == 0 && effect.is_none() {
                effect = Some(pending.effect);
                self.slow_command_left = pending.time.or(self.slow_command_left);
                return false;
            }
            pending.skip = pending.skip.saturating_sub(1);
            true
        });
        effect
    }
}
