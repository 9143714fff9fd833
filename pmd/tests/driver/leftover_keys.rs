//! A call that times out may leave a key on the card, but no peer can reach the application's
//! memory through it.

use std::time::Duration;

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;

use crate::data_direct::pair;
use crate::registration_rig::{PAGE, RegistrationRig, remote_access};

/// A time past the deadline of any command.
const LATE: Duration = Duration::from_secs(70);

/// The calls that can give peers access to memory.
#[derive(Clone, Copy, Debug)]
enum Call {
    Register,
    SetAccess,
    SetMemory,
}

/// Whether bus mastering is on in the function's PCI command register.
fn does_dma(function: &Model) -> bool {
    let mut command = [0];
    function.config_read(4, &mut command);
    command[0] & 0b100 != 0
}

/// Makes `call` while the command after `skip` others completes late. Returns whether that left a
/// key on the card, or `None` if the call takes fewer commands.
fn grant_with_late_command(
    rig: &RegistrationRig,
    config: &RegionConfig,
    call: Call,
    skip: u32,
) -> Option<bool> {
    let memory = || rig.memory(0, PAGE, &[]);
    let mut closed = config.clone();
    closed.access = Access::LOCAL_READ;
    let mut region = rig.card.register(memory(), closed).unwrap();
    let second = rig.model.direct_function();
    assert_eq!(second.as_ref().is_some_and(does_dma), config.data_direct);
    rig.model.fault(Fault::SlowCommand { skip, time: LATE });
    let (_memory, address);
    if let Call::SetAccess = call {
        region.set_access(config.access).err()?;
        address = region.bytes().unwrap().as_ptr() as u64;
    } else {
        let refused = match call {
            Call::Register => rig.card.register(memory(), config.clone()).err(),
            _ => region.set_memory(memory(), config.clone()).err(),
        };
        _memory = refused?.into_inner();
        address = _memory.as_ptr() as u64;
    }
    rig.model.wait(LATE);
    let mut leftovers = rig.model.keys();
    leftovers.retain(|key| key.remote_write && !key.free && !key.data_direct);
    for key in &leftovers {
        let written = rig.model.peer_write(key.key, address, &[7]);
        assert!(written.is_err(), "{call:?}, command {skip}: {key:?}");
        assert!(!second.as_ref().is_some_and(does_dma));
    }
    assert!(matches!(rig.card.poll(), Err(Error::Dead { .. })));
    Some(!leftovers.is_empty())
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
        let mut config = RegionConfig::from(remote_access());
        (config.method, config.data_direct) = (Some(method), data_direct);
        for call in [Call::Register, Call::SetAccess, Call::SetMemory] {
            let commands = (0..).map_while(|skip| {
                let rig = RegistrationRig::new(profile);
                if data_direct {
                    pair(&rig).unwrap();
                }
                grant_with_late_command(&rig, &config, call, skip)
            });
            // A reset destroys the older cards' keys, and a late command cannot run once DMA is
            // off. So the only key that stays is one that an mlx5 card made before the late
            // command: a replacement key, or the inner key of a Data-Direct region.
            let stays = data_direct || profile == Profile::Cx5 && !matches!(call, Call::Register);
            let left = Vec::from_iter(commands);
            assert_eq!(left.iter().max(), Some(&stays), "{profile:?}, {call:?}");
        }
    }
}
