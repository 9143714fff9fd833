//! The cases for which no source says what a card does. Those of software steering are with its
//! other tests.

use std::sync::atomic::{AtomicU64, Ordering};

use mlx_pmd_model::Profile::Cx5;
use mlx_pmd_model::{Fault, Model};

use crate::control::request_pages;
use crate::host::*;
use crate::queues::*;

const PFCC: u32 = 0x5007;

fn stop_bus_mastering(host: &Host) {
    host.memory.config_write(&host.model, 4, &[0b010, 0]);
}

#[test]
fn a_doorbell_needs_bus_mastering_unless_the_model_is_lenient() {
    for lenient in [false, true] {
        let nic = Nic::new(Cx5);
        if lenient {
            nic.host.model.make_lenient();
        }
        stop_bus_mastering(&nic.host);
        nic.submit(&nic.send(0, 18));
        assert!(nic.host.model.take_sent().is_empty());
        match lenient {
            true => nic.host.assert_no_violation(),
            false => nic.host.assert_violation("rung with bus mastering off"),
        }
    }
}

#[test]
#[allow(unsafe_code)]
fn a_doorbell_word_that_was_stored_before_bus_mastering_ended_is_in_time() {
    let nic = Nic::new(Cx5);
    let (model, wqe) = (&nic.host.model, nic.send(0, 18));
    nic.write_wqe(&wqe);
    nic.update_doorbell_record(&wqe);
    let word = model.doorbell(0, nic.doorbell).unwrap();
    // SAFETY: the word is an aligned atomic of the model, which outlives this reference.
    let word = unsafe { AtomicU64::from_ptr(word.as_ptr().cast()) };
    word.store(
        u64::from_ne_bytes(wqe.0[..8].try_into().unwrap()),
        Ordering::Release,
    );
    stop_bus_mastering(&nic.host);
    model.settle();
    assert_eq!(model.counters().doorbells, 1);
    nic.host.assert_no_violation();
}

#[test]
fn no_register_write_of_a_virtual_function_takes_effect() {
    for (ignores, lenient, accepted) in [
        (false, false, [false; 3]),
        (true, false, [true; 3]),
        (false, true, [true, true, false]),
    ] {
        let builder = Model::builder(Cx5).vf(true);
        let model = builder.vf_ignores_register_writes(ignores).build();
        if lenient {
            model.make_lenient();
        }
        let mut host = Host::running_without_pages(model);
        let writes = [
            register(PMTU, false, 0x10).set(0x18, 2000 << 16),
            register(PAOS, false, 0x10)
                .set(0x10, 2 << 8)
                .set(0x14, 1 << 31),
            register(PFCC, false, 0x20),
        ];
        assert_eq!(writes.map(|write| host.call(write, 0x30)[0] == 0), accepted);
        let mtu = host.run_with(register(PMTU, true, 0x10), 0x20);
        assert_eq!(word(&mtu, 0x1c) >> 16, 10_000);
        host.assert_no_violation();
    }
}

#[test]
fn a_page_request_outlasts_a_failed_answer_unless_told_otherwise() {
    for ends in [false, true] {
        let model = Model::builder(Cx5).failure_ends_page_request(ends).build();
        let mut host = request_pages(Host::running_on(model), 3);
        host.model.fault(Fault::FailCommand {
            opcode: None,
            skip: 0,
            status: 1,
            syndrome: 0,
        });
        let (give, _) = host.pages(3);
        assert_eq!(host.status(give), 1);
        let wanted = word(&host.call(command(QUERY_PAGES, 3, 16), 16), 12);
        assert_eq!(wanted, if ends { 0 } else { 3 });
        host.post(&command(NOP, 0, 16), 16);
        assert_eq!(host.ring().is_some(), ends);
    }
}
