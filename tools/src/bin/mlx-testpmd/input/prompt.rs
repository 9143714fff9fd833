//! The `testpmd>` prompt. A thread waits for each line, so that the session can serve its cards.

use std::io::{self, BufRead, IsTerminal, Read};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use anyhow::{Result, anyhow, bail};

use super::terminal::{Settings, Terminal};
use crate::command::{self, LONGEST_LINE};
use crate::session::{Session, Stop, TICK};

pub const PROMPT: &str = "testpmd> ";

pub enum Input {
    Line(String),
    End(Stop),
}

/// Runs the commands of standard input until the session ends. One that fails is reported, no more.
pub fn converse(session: &mut Session) -> Result<()> {
    let typed = io::stdin().is_terminal();
    // The editor draws on standard output, which has to be the terminal and not hold a document
    // or a capture.
    let edited = typed && io::stdout().is_terminal() && session.console.uses_stdout();
    let _settings = edited.then(Settings::save);
    let mut terminal = edited.then(Terminal::open).transpose()?;
    let (ask, asked) = mpsc::channel();
    let (answer, answers) = mpsc::channel();
    // It is not joined: a signal may end the session while it waits for a line.
    let reader = thread::Builder::new().name("prompt".into()).spawn(move || {
        for () in asked {
            let input = terminal.as_mut().map_or_else(read_plain, Terminal::read);
            let _ = answer.send(input);
        }
    });
    reader.map_err(|error| anyhow!("cannot start a thread for the prompt: {error}"))?;

    while session.goes_on() {
        if !edited {
            session.console.begin_line(PROMPT)?;
        }
        ask.send(())?;
        let input = loop {
            match answers.recv_timeout(TICK) {
                // A hangup also fails the read that it interrupts, which is no error of the run.
                Ok(Err(_)) if !session.goes_on() => return Ok(()),
                Ok(input) => break input?,
                Err(RecvTimeoutError::Timeout) if session.goes_on() => {}
                Err(RecvTimeoutError::Timeout) => return session.say(""),
                Err(RecvTimeoutError::Disconnected) => bail!("the prompt's thread panicked"),
            }
        };
        let line = match input {
            Input::Line(line) => line,
            Input::End(stop) => {
                session.end(stop);
                return session.say("");
            }
        };
        if !typed {
            // The echo that a terminal would give.
            let echo = command::words(&line).join(" ");
            session.say(echo.replace(char::is_control, "?"))?;
        }
        let call = command::parse(&line);
        if let Err(error) = call.and_then(|call| call.map_or(Ok(()), |call| call.run(session))) {
            session.say(format!("Error: {error}"))?;
        }
    }
    Ok(())
}

fn read_plain() -> Result<Input> {
    let (mut stdin, mut line) = (io::stdin().lock(), Vec::new());
    let mut limited = stdin.by_ref().take(LONGEST_LINE as u64 + 1);
    (limited.read_until(b'\n', &mut line))
        .map_err(|error| anyhow!("cannot read standard input: {error}"))?;
    if line.len() > LONGEST_LINE {
        bail!("standard input has a line of more than {LONGEST_LINE} bytes");
    }
    Ok(match line.is_empty() {
        true => Input::End(Stop::Quit),
        false => Input::Line(String::from_utf8_lossy(&line).into()),
    })
}
