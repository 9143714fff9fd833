//! Talking to firmware: commands, its pages, its events and its health.

mod command;
mod events;
mod health;
mod lifecycle;
mod pages;
mod queue;
mod registers;
mod session;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard};

pub(super) use command::Command;
pub(super) use lifecycle::Facts;
pub(super) use registers::{BAR, read as read_register};
use session::Session;

use crate::bus::Function;
use crate::error::{Error, Result};
use crate::ether::Event;
use crate::layout::Layout;
use crate::mem::Domain;
use crate::object::{Commander, Held, Remnants};
use crate::queue::Alarm;
use crate::sync::lock;

/// A running function, shared by everything that was created on it.
pub(crate) struct Firmware {
    pub function: Arc<dyn Function>,
    pub domain: Domain,
    pub(super) facts: Facts,
    session: Mutex<Session>,
    remnants: Arc<Remnants>,
}

impl Firmware {
    /// Resets the function and brings it up.
    pub fn start(function: Arc<dyn Function>, domain: Domain) -> Result<Firmware> {
        let mut session = Session::connect(function.clone(), domain.clone())?;
        Ok(Firmware {
            facts: session.bring_up()?,
            function,
            domain,
            session: Mutex::new(session),
            remnants: Arc::default(),
        })
    }

    fn session(&self) -> Result<MutexGuard<'_, Session>> {
        self.domain.process.check().map(|()| lock(&self.session))
    }

    /// Runs a command and returns the first `reply_len` bytes of its reply.
    pub fn execute(&self, command: &Command, reply_len: usize) -> Result<Vec<u8>> {
        self.session()?.execute(command, reply_len)
    }

    pub fn query<Reply: Layout>(&self, command: &Command) -> Result<Reply> {
        self.session()?.query(command)
    }

    pub fn run(&self, command: &Command) -> Result<()> {
        self.session()?.run(command)
    }

    /// The current values of a page that bring-up has no use for.
    pub fn capabilities(&self, page: u16) -> Result<Vec<u8>> {
        self.session()?.capabilities(page)
    }

    /// Fails if the card is known to be dead or closed.
    pub fn check_alive(&self) -> Result<()> {
        self.session()?.alive().map(drop)
    }

    /// From now on every command fails.
    pub fn kill(&self, reason: String) {
        if let Ok(mut session) = self.session() {
            session.death.get_or_insert(reason);
        }
    }

    /// What is raised when the card reports that this completion queue has failed.
    pub fn alarm_for(&self, cqn: u32) -> Result<Alarm> {
        self.session()?.alarm_for(cqn)
    }

    /// Serves page requests, checks health and returns the next piece of news.
    pub fn poll(&self) -> Result<Option<Event>> {
        self.session()?.poll()
    }

    /// Stops the function. Dropping does the same, and logs what this would return.
    pub fn shut_down(&self) -> Result<()> {
        self.session()?.shut_down()
    }
}

impl Commander for Firmware {
    type Command = Command;

    fn run(&self, command: &Command) -> Result<()> {
        Firmware::run(self, command)
    }

    fn remnants(&self) -> &Arc<Remnants> {
        &self.remnants
    }

    fn abandon(&self, memory: Vec<Held>, cause: &Error) {
        match self.session() {
            Ok(mut session) => session.abandon(memory, cause),
            Err(_) => std::mem::forget(memory),
        }
    }
}
