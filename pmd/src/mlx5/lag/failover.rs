//! Keeping the send queues on ports that have a link. Firmware does not do that by itself.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::error::{Error, Result};
use crate::ether::Event;
use crate::mlx5::backend::{Backend, Command};
use crate::mlx5::layout::lag::*;
use crate::mlx5::layout::opcode;
use crate::mlx5::vport;
use crate::sync::lock;

/// For each home port, the port by which its frames leave.
type Remap = [usize; 2];

pub(in crate::mlx5) struct Failover {
    functions: [Arc<dyn Backend>; 2],
    /// What firmware last accepted. It is written under the lock of `owed`.
    remap: [AtomicUsize; 2],
    owed: Mutex<Owed>,
    reported_death: AtomicBool,
}

/// What is left to do after an attempt to remap.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owed {
    Nothing,
    ReportAndRetry,
    Retry,
}

/// As in Linux, every queue is at home while both links are down.
fn wanted(functions: &[Arc<dyn Backend>; 2]) -> Result<Remap> {
    let is_up = |backend| match vport::is_up(backend) {
        Err(Error::Dead { .. }) => Ok(false),
        other => other,
    };
    Ok(match (is_up(&functions[0])?, is_up(&functions[1])?) {
        (true, false) => [0, 0],
        (false, true) => [1, 1],
        _ => [0, 1],
    })
}

fn context(remap: Remap) -> LagContext {
    LagContext {
        port_select_mode: SELECT_BY_QUEUE,
        tx_remap_affinity_1: remap[0] as u8 + 1,
        tx_remap_affinity_2: remap[1] as u8 + 1,
    }
}

impl Failover {
    pub fn new(functions: [Arc<dyn Backend>; 2]) -> Result<Failover> {
        Ok(Failover {
            remap: wanted(&functions)?.map(AtomicUsize::new),
            functions,
            owed: Mutex::new(Owed::Nothing),
            reported_death: AtomicBool::new(false),
        })
    }

    /// The port by which the queues of `home` send now.
    pub fn port_for(&self, home: usize) -> usize {
        self.remap[home].load(Relaxed)
    }

    /// Whether [`poll`](Self::poll) has found either function dead.
    pub fn has_reported_death(&self) -> bool {
        self.reported_death.load(Relaxed)
    }

    fn in_force(&self) -> Remap {
        [0, 1].map(|home| self.port_for(home))
    }

    pub fn context(&self) -> LagContext {
        context(self.in_force())
    }

    /// Reads the links and remaps to suit them. After a failure each [`poll`](Self::poll) tries again.
    pub fn follow_links(&self) {
        let mut owed = lock(&self.owed);
        match self.try_remap() {
            Ok(()) => *owed = Owed::Nothing,
            Err(error) if *owed == Owed::Nothing => {
                log_warn!("cannot move the bond's send queues yet: {error}");
                *owed = Owed::ReportAndRetry;
            }
            Err(_) => {}
        }
    }

    fn try_remap(&self) -> Result<()> {
        let remap = wanted(&self.functions)?;
        if remap != self.in_force() {
            let input = ModifyLagIn {
                field_select: SET_REMAP,
                ctx: context(remap),
            };
            self.functions[0].run(&Command::new(opcode::MODIFY_LAG, &input))?;
            for (known, port) in self.remap.iter().zip(remap) {
                known.store(port, Relaxed);
            }
        }
        Ok(())
    }

    /// Polls one of the two functions, and acts on what it says before passing that on.
    pub fn poll(&self, backend: &Arc<dyn Backend>) -> Result<Option<Event>> {
        let news = backend.poll();
        let changed = match news {
            Ok(event) => matches!(event, Some(Event::LinkChanged { .. })),
            Err(_) => !self.reported_death.swap(true, Relaxed),
        };
        if changed || *lock(&self.owed) != Owed::Nothing {
            self.follow_links();
        }
        let mut owed = lock(&self.owed);
        if matches!(news, Ok(None)) && *owed == Owed::ReportAndRetry {
            *owed = Owed::Retry;
            return Ok(Some(Event::RemapFailed));
        }
        news
    }
}
