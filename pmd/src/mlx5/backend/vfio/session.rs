//! Running commands, and serving firmware meanwhile.

use std::sync::Arc;
use std::time::Duration;

use super::events::{self, EventQueue};
use super::health::{self, Heartbeat};
use super::lifecycle::Stage;
use super::pages::Pages;
use super::queue::{CommandQueue, Lane};
use crate::bus::{Function, Iova};
use crate::datapath::Alarm;
use crate::error::{Error, Feature, Result};
use crate::ether::{Event, PendingEvents};
use crate::layout::{Layout, Value};
use crate::mem::Domain;
use crate::mlx5::backend::Command;
use crate::mlx5::layout::interface::*;
use crate::mlx5::layout::opcode::{self, MANAGE_PAGES};
use crate::mlx5::layout::setup::*;
use crate::object::Dependency;
use crate::trace::Words;

/// A request for more than 16 GiB is refused rather than tried.
const MAX_PAGES_GIVEN: usize = 1 << 22;
/// Keeps a reply to a few dozen mailboxes.
const MAX_PAGES_TAKEN: usize = 2048;
/// Keeps a card that never stops posting events from holding its caller.
const MAX_EVENTS_SERVED: usize = 64;

/// Everything that firmware can reach by DMA.
pub(super) struct Exposed {
    pub queue: CommandQueue,
    pub events: EventQueue,
    pub pages: Pages,
    pub abandoned: Vec<Dependency>,
}

pub(super) struct Session {
    pub function: Arc<dyn Function>,
    pub domain: Domain,
    /// `None` once the function has been shut down.
    pub exposed: Option<Exposed>,
    pub stage: Stage,
    pub command_timeout: Duration,
    pub reclaim_timeout: Duration,
    /// How firmware names this function in page requests.
    pub function_id: u16,
    /// Why the card takes no more commands.
    pub death: Option<String>,
    /// The first destruction that the card did not confirm.
    pub unconfirmed: Option<String>,
    pub heartbeat: Heartbeat,
    pub pending_events: PendingEvents,
}

/// Turns a reply's status into an error.
pub(super) fn check_status(device: &str, command: &'static str, reply: &[u8]) -> Result<()> {
    match Status::decode(reply) {
        Status { status: 0, .. } => Ok(()),
        Status { status, syndrome } => Err(Error::Command {
            device: device.into(),
            command,
            status,
            status_name: opcode::status_name(status),
            syndrome,
        }),
    }
}

impl Session {
    /// The memory of a function that still takes commands.
    pub fn alive(&mut self) -> Result<&mut Exposed> {
        match (&self.death, &mut self.exposed) {
            (None, Some(exposed)) => Ok(exposed),
            (death, _) => Err(Error::Dead {
                device: self.function.name().into(),
                reason: death.as_deref().unwrap_or("it was closed").into(),
            }),
        }
    }

    /// Marks the card dead if there is a reason, and fails if it is dead.
    fn survive(&mut self, reason: Option<String>) -> Result<()> {
        self.death = self.death.take().or(reason);
        self.alive().map(drop)
    }

    pub fn execute(&mut self, command: &Command, reply_len: usize) -> Result<Vec<u8>> {
        let (function, name) = (self.function.clone(), command.opcode.name);
        let device = function.name();
        let lane = match command.opcode {
            MANAGE_PAGES => Lane::Pages,
            _ => Lane::Regular,
        };
        let queue = &mut self.alive()?.queue;
        log_debug!("{device}: {name} {}", Words(&command.bytes));
        queue.post(&*function, lane, &command.bytes, reply_len)?;

        let mut polls = 0u32;
        let outcome = function.wait(name, self.command_timeout, || {
            if let Some(reply) = self.alive()?.queue.collect(lane) {
                return Ok(Some(reply));
            }
            if lane == Lane::Regular {
                self.serve_events(MAX_EVENTS_SERVED)?;
            }
            // The counter is left out: firmware lets it stand still during long commands.
            polls += 1;
            if polls.is_multiple_of(16) {
                let sign = health::fatal_sign_during(&*function, command.opcode);
                self.survive(sign.map(|sign| format!("during {name}, {sign}")))?;
            }
            Ok(None)
        });
        // Firmware may still write to the slot and its mailboxes, so neither is used again.
        let outcome = outcome.inspect_err(|_| {
            self.death.get_or_insert(format!("{name} timed out"));
        });
        let reply = outcome?.map_err(|status| {
            let cause = opcode::delivery_name(status);
            function.protocol_error(format!(
                "firmware could not read {name}: {cause} (delivery status {status:#x})"
            ))
        })?;
        self.heartbeat.answered();
        log_debug!("{device}: {name} reply {}", Words(&reply));
        check_status(device, name, &reply).map(|()| reply)
    }

    pub fn query<Reply: Layout>(&mut self, command: &Command) -> Result<Reply> {
        Ok(Reply::decode(&self.execute(command, Reply::SIZE)?))
    }

    pub fn run(&mut self, command: &Command) -> Result<()> {
        self.execute(command, Status::SIZE).map(drop)
    }

    pub fn poll(&mut self) -> Result<Option<Event>> {
        self.alive()?;
        let sign = health::fatal_sign(&*self.function);
        let sign = sign.or_else(|| self.heartbeat.check(&*self.function));
        self.survive(sign)?;
        self.serve_events(MAX_EVENTS_SERVED)?;
        Ok(self.pending_events.pop())
    }

    /// Any failure that is still unread is that of an earlier queue with this number.
    pub fn alarm_for(&mut self, cqn: u32) -> Result<Alarm> {
        self.serve_events(events::ENTRIES)?;
        Ok(self.alive()?.events.alarms.add(cqn))
    }

    pub fn free_when_dma_stops(&mut self, memory: Vec<Dependency>, cause: &Error) {
        self.unconfirmed.get_or_insert_with(|| cause.to_string());
        match &mut self.exposed {
            Some(exposed) => exposed.abandoned.extend(memory),
            None => std::mem::forget(memory),
        }
    }

    /// Fails only if the card has died.
    fn serve_events(&mut self, most: usize) -> Result<()> {
        let function = self.function.clone();
        for _ in 0..most {
            let Some(event) = self.alive()?.events.next(&*function) else {
                break;
            };
            match event.kind {
                EVENT_PAGE_REQUEST => {
                    if let Err(error) = self.serve_pages(event.function_id, event.num_pages) {
                        self.alive()?;
                        log_warn!("cannot serve firmware's page request: {error}");
                    }
                }
                EVENT_PORT_CHANGE => self.pending_events.push(Event::LinkChanged { port: 0 }),
                EVENT_CQ_ERROR => {
                    let (device, cqn, syndrome) = (function.name(), event.cqn, event.cq_syndrome);
                    log_error!("{device}: completion queue {cqn:#x} failed: {syndrome:#x}");
                    self.pending_events.push(Event::CompletionQueueFailed);
                }
                kind => log_debug!("{}: ignoring event {kind:#x}", function.name()),
            }
        }
        Ok(())
    }

    /// A positive count asks for pages, and a negative one offers them back.
    fn serve_pages(&mut self, function_id: u16, count: i32) -> Result<()> {
        let mut pages = count.unsigned_abs() as usize;
        if count > 0 {
            return self.give_pages(function_id, pages).inspect_err(|error| {
                // Firmware would wait for ever, unless it turned the pages down itself. The first
                // error is the one to report.
                if !matches!(error, Error::Command { .. })
                    && let Err(error) = self.run(&manage_pages(CANNOT_GIVE, function_id, 0))
                {
                    log_debug!("cannot refuse a page request: {error}");
                }
            });
        }
        while pages > 0 {
            match self.take_pages(function_id, pages)? {
                0 => break,
                taken => pages -= taken,
            }
        }
        Ok(())
    }

    pub fn give_pages(&mut self, function_id: u16, count: usize) -> Result<()> {
        if ![0, self.function_id].contains(&function_id) {
            let what = "firmware asks for pages for a virtual function; disable SR-IOV";
            return Err(self.function.unsupported(Feature::Device, what));
        }
        if self.alive()?.pages.given() + count > MAX_PAGES_GIVEN {
            let what = format!("firmware asks for {count} more pages");
            return Err(self.function.protocol_error(what));
        }
        let domain = self.domain.clone();
        let pages = self.alive()?.pages.allocate(&domain, count)?;
        let given = self.run(&manage_pages(GIVE, function_id, count).addresses(pages.clone()));
        // A card that died meanwhile may have taken them.
        if given.is_err()
            && let Ok(exposed) = self.alive()
        {
            for page in pages {
                exposed.pages.release(page);
            }
        }
        given
    }

    /// Asks for up to `count` pages back, and returns how many came.
    pub fn take_pages(&mut self, function_id: u16, count: usize) -> Result<usize> {
        let count = count.min(MAX_PAGES_TAKEN);
        let command = manage_pages(TAKE, function_id, count);
        let reply = self.execute(&command, ManagePagesOut::SIZE + 8 * count)?;
        let taken = ManagePagesOut::decode(&reply).output_num_entries as usize;
        let addresses = reply[ManagePagesOut::SIZE..].as_chunks().0.get(..taken);
        let pages = &mut self.alive()?.pages;
        let release = |address: &[u8; 8]| pages.release(Iova(u64::from_be_bytes(*address)));
        if !addresses.is_some_and(|addresses| addresses.iter().all(release)) {
            self.survive(Some("firmware returned pages that it was not given".into()))?;
        }
        Ok(taken)
    }
}

fn manage_pages(action: u16, function_id: u16, count: usize) -> Command {
    let input = ManagePagesIn {
        function_id,
        input_num_entries: count as u32,
    };
    Command::new(MANAGE_PAGES, &input).modifier(action)
}
