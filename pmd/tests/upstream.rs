//! The driver follows habits of Linux's mlx5 driver that real firmware may depend on.

use mlx_pmd::model::{Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

const ENABLE_HCA: u16 = 0x104;
const DISABLE_HCA: u16 = 0x105;
const MANAGE_PAGES: u16 = 0x108;
const SET_DRIVER_VERSION: u16 = 0x10d;
const ALLOC_Q_COUNTER: u16 = 0x771;

fn open(model: &Model) -> Result<Rig> {
    Rig::open(model.clone(), &config(16), &CardOptions::default())
}

/// A ConnectX-5 with one capability changed.
fn with_capability(capability: &str, value: u64) -> Model {
    let builder = Model::builder(Profile::Cx5);
    builder.capability(capability, value).build()
}

/// Makes the next command with this opcode hang.
fn hang(model: &Model, opcode: u16) {
    let opcode = Some(opcode);
    model.fault(Fault::HangCommand { opcode, skip: 0 });
}

/// Makes the next command with this opcode fail with `status`.
fn fail(model: &Model, opcode: u16, status: u8) {
    model.fault(Fault::FailCommand {
        opcode: Some(opcode),
        skip: 0,
        status,
        syndrome: 0,
    });
}

#[test]
fn an_interface_that_reads_as_disabled_gets_all_its_time_to_be_enabled_or_disabled() {
    for (opcode, name) in [(ENABLE_HCA, "ENABLE_HCA"), (DISABLE_HCA, "DISABLE_HCA")] {
        let model = model(Profile::Cx5);
        hang(&model, opcode);
        let closed = open(&model).and_then(|rig| {
            drop((rig.rx, rig.tx, rig.port));
            rig.card.close()
        });
        let error = closed.unwrap_err();
        let timed_out = matches!(error, Error::Timeout { step, .. } if step == name);
        assert!(timed_out, "{error}");
        model.assert_clean();
    }
}

#[test]
fn capabilities_that_change_the_start_up_are_honoured() {
    for capability in ["page_request_disable", "cache_line_128byte"] {
        let mut rig = open(&with_capability(capability, 1)).unwrap();
        rig.assert_forwards();
        rig.finish();
    }
}

#[test]
fn firmware_that_asks_is_told_the_drivers_version_and_may_refuse_it() {
    let commands = |model: Model| {
        open(&model).unwrap().finish();
        model.counters().commands
    };
    let (not_asking, refusing) = (
        with_capability("driver_version", 0),
        with_capability("driver_version", 1),
    );
    fail(&refusing, SET_DRIVER_VERSION, 0x03);
    let with_version = commands(not_asking) + 1;
    assert_eq!(commands(with_capability("driver_version", 1)), with_version);
    assert_eq!(commands(refusing), with_version);
}

#[test]
fn firmware_that_turns_down_pages_and_waits_no_more_is_not_told_that_there_are_none() {
    let starting = model(Profile::Cx5);
    fail(&starting, MANAGE_PAGES, 0x01);
    assert!(matches!(open(&starting), Err(Error::Command { .. })));
    starting.assert_clean();

    let card = builder(Profile::Cx5).failure_ends_page_request(true);
    let mut rig = open(&card.build()).unwrap();
    fail(&rig.model, MANAGE_PAGES, 0x01);
    rig.model.fault(Fault::RequestPages(10));
    rig.model.settle();
    let before = rig.model.counters();
    while rig.card.poll().unwrap().is_some() {}
    let after = rig.model.counters();
    // These are the MANAGE_PAGES that fails, and a QUERY_PAGES.
    assert_eq!(after.commands, before.commands + 2);
    assert_eq!(after.firmware_pages, before.firmware_pages);
    assert!(rig.port.link().unwrap().up);
    rig.assert_forwards();
    rig.finish();
}

#[test]
fn a_port_runs_without_a_queue_counter_where_firmware_has_none_left() {
    let counts_missed = |rig: &Rig| {
        let xstats = rig.port.xstats().unwrap();
        xstats.iter().any(|(name, _)| name == "rx_out_of_buffer")
    };
    assert!(counts_missed(&open(&model(Profile::Cx5)).unwrap()));
    for status in [0x08, 0x0f] {
        let model = model(Profile::Cx5);
        fail(&model, ALLOC_Q_COUNTER, status);
        let mut rig = open(&model).unwrap();
        rig.assert_forwards();
        assert!(!counts_missed(&rig));
        rig.finish();
    }
}

#[test]
fn a_small_address_table_limits_the_addresses_and_leaves_room_to_change_the_own() {
    let mut rig = open(&with_capability("log_max_l2_table", 3)).unwrap();
    assert_eq!(rig.card.capabilities().max_macs, 6);
    let address = |nth| MacAddress([2, 0, 0, 0, 1, nth]);
    (0..6).for_each(|nth| rig.port.add_mac(address(nth)).unwrap());
    let refused = rig.port.add_mac(address(6));
    assert!(matches!(refused, Err(Error::Exhausted { .. })));
    rig.port.set_mac(address(7)).unwrap();
    rig.finish();
}

#[test]
#[allow(unsafe_code)]
fn no_cq_doorbell_record_looks_armed() {
    let rig = open(&model(Profile::Cx5)).unwrap();
    let queues = rig.model.queues();
    assert_eq!(queues.len(), 2);
    for queue in queues {
        // SAFETY: the record has two words and lives as long as the rig, whose model is at rest.
        let arm = unsafe { queue.cq.doorbell_record.cast::<u32>().add(1).read() };
        assert_eq!(u32::from_be(arm), 2 << 28);
    }
    rig.finish();
}
