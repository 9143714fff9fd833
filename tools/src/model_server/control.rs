//! `--control`: reads commands from standard input that unplug and plug cables while a guest runs.

use std::io::{self, BufRead, Read};
use std::thread;

use anyhow::{Context, Result, bail};
use mlx_pmd_model::{Fault, Model};

const MAX_LINE_LEN: usize = 1024;

fn run_command(line: &str, ports: &[Model]) -> Result<()> {
    let words: Vec<_> = line
        .trim_start_matches('\u{feff}')
        .split_whitespace()
        .collect();
    let (name, up) = match words[..] {
        [] => return Ok(()),
        ["unplug", name] => (name, false),
        ["plug", name] => (name, true),
        _ => bail!("{line:?} is neither `unplug modelN` nor `plug modelN`"),
    };
    let port = ports.iter().find(|port| port.name() == name);
    port.with_context(|| format!("there is no model {name:?}"))?
        .fault(Fault::Link(up));
    Ok(())
}

/// Starts a thread that runs each line, until the input ends or has a line that is too long. A
/// wrong line is reported, and the run goes on.
pub fn listen(ports: Vec<Model>) -> io::Result<()> {
    let read = move || {
        loop {
            let (mut line, mut limited) =
                (Vec::new(), io::stdin().lock().take(MAX_LINE_LEN as u64 + 1));
            match limited.read_until(b'\n', &mut line) {
                Ok(1..=MAX_LINE_LEN) => {}
                Ok(0) | Err(_) => return,
                Ok(_) => {
                    return log::error!(
                        "--control: a line has more than {MAX_LINE_LEN} bytes; no more are read"
                    );
                }
            }
            if let Err(error) = run_command(String::from_utf8_lossy(&line).trim_end(), &ports) {
                log::error!("--control: {error}");
            }
        }
    };
    thread::Builder::new().spawn(read).map(drop)
}
