//! Keys for peers that a failed call may have left on the card.

use std::time::Duration;

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;

use crate::data_direct::pair;
use crate::registrar::{Bench, PAGE, remote};

/// Past the deadline of any command.
const LATE: Duration = Duration::from_secs(70);

#[derive(Clone, Copy, Debug)]
enum Call {
    Register,
    SetAccess,
    SetMemory,
}

fn does_dma(function: &Model) -> bool {
    let mut command = [0];
    function.config_read(4, &mut command);
    command[0] & 0b100 != 0
}

/// Opens memory to peers while the command after `skip` others is late. Returns whether that left
/// a key, or `None` if there is no such command.
fn open_late(bench: &Bench, config: &RegionConfig, call: Call, skip: u32) -> Option<bool> {
    let memory = || bench.memory(0, PAGE, &[]);
    let mut closed = config.clone();
    closed.access = Access::LOCAL_READ;
    let mut region = bench.card.register(memory(), closed).unwrap();
    let second = bench.model.direct_function();
    assert_eq!(second.as_ref().is_some_and(does_dma), config.data_direct);
    bench.model.fault(Fault::SlowCommand { skip, time: LATE });
    let (_memory, address);
    if let Call::SetAccess = call {
        region.set_access(config.access).err()?;
        address = region.bytes().unwrap().as_ptr() as u64;
    } else {
        let refused = match call {
            Call::Register => bench.card.register(memory(), config.clone()).err(),
            _ => region.set_memory(memory(), config.clone()).err(),
        };
        _memory = refused?.into_inner();
        address = _memory.as_ptr() as u64;
    }
    bench.model.wait(LATE);
    let mut strays = bench.model.keys();
    strays.retain(|key| key.remote_write && !key.free && !key.data_direct);
    for key in &strays {
        let written = bench.model.peer_write(key.key, address, &[7]);
        assert!(written.is_err(), "{call:?}, command {skip}: {key:?}");
        assert!(!second.as_ref().is_some_and(does_dma));
    }
    assert!(matches!(bench.card.poll(), Err(Error::Dead { .. })));
    Some(!strays.is_empty())
}

#[test]
fn no_peer_reaches_bytes_that_a_failed_call_leaves_with_the_application() {
    for (profile, method, data_direct) in [
        (Profile::Cx3, Method::Direct, false),
        (Profile::Tavor, Method::Command, false),
        (Profile::Arbel, Method::Direct, false),
        (Profile::Cx5, Method::Command, false),
        (Profile::Cx8, Method::Umr, true),
    ] {
        let mut config = RegionConfig::from(remote());
        (config.method, config.data_direct) = (Some(method), data_direct);
        for call in [Call::Register, Call::SetAccess, Call::SetMemory] {
            let commands = (0..).map_while(|skip| {
                let bench = Bench::new(profile);
                if data_direct {
                    pair(&bench).unwrap();
                }
                open_late(&bench, &config, call, skip)
            });
            // A reset ends the older cards' keys, and a late command runs no more without DMA. So only
            // a key that mlx5 made before it stays: a replacement, or the inner one of Data-Direct.
            let stays = data_direct || profile == Profile::Cx5 && !matches!(call, Call::Register);
            let left = Vec::from_iter(commands);
            assert_eq!(left.iter().max(), Some(&stays), "{profile:?}, {call:?}");
        }
    }
}
