//! A port whose owner is someone else, as on a multi-host card, a BlueField or a cloud's virtual
//! function. What Linux's driver does without, this one does without too.

use mlx_pmd::model::{Builder, Commands, Fault, Model, Profile};
use mlx_pmd::*;
use mlx_pmd_testing::*;

const PMTU: u16 = 0x5003;
const PAOS: u16 = 0x5006;
const L2_TABLE_ENTRY: Commands = Commands::Opcode(0x829);
const VPORT_MTU: Commands = Commands::VportFields(1 << 6);
const VPORT_PROMISCUOUS: Commands = Commands::VportFields(1 << 4);

/// Each with the function in which Linux goes on after its failure.
const TOLERATED: [(&str, Commands); 21] = [
    ("mlx5_set_driver_version", Commands::Opcode(0x10d)),
    ("mlx5_query_hca_caps: PCAM", Commands::RegisterRead(0x507f)),
    ("mlx5_query_hca_caps: QCAM", Commands::RegisterRead(0x4019)),
    (
        "mlx5e_dcbnl_initialize: QPTS",
        Commands::RegisterRead(0x4002),
    ),
    (
        "mlx5e_modify_admin_state: PAOS",
        Commands::RegisterWrite(PAOS),
    ),
    ("mlx5_query_port_admin_status", Commands::RegisterRead(PAOS)),
    ("mlx5e_modify_admin_state: uplink", Commands::Opcode(0x751)),
    ("mlx5e_nic_enable: PMTU", Commands::RegisterWrite(PMTU)),
    (
        "mlx5e_set_netdev_mtu_boundaries",
        Commands::RegisterRead(PMTU),
    ),
    ("mlx5e_set_mtu: vport", VPORT_MTU),
    ("mlx5e_set_netdev_dev_addr", Commands::Opcode(0x754)),
    ("mlx5e_execute_l2_action", L2_TABLE_ENTRY),
    ("mlx5e_vport_context_update", VPORT_PROMISCUOUS),
    (
        "mlx5e_vport_context_update_addr_list",
        Commands::VportFields(1 << 2),
    ),
    (
        "local loopback, which it leaves alone",
        Commands::VportFields(3 << 10),
    ),
    ("mlx5e_create_q_counters", Commands::Opcode(0x771)),
    ("statistics: Q counter", Commands::Opcode(0x773)),
    ("statistics: vNIC environment", Commands::Opcode(0x76f)),
    ("statistics: vport", Commands::Opcode(0x770)),
    ("statistics: PPCNT", Commands::RegisterRead(0x5008)),
    ("mlx5e_port_linkspeed", Commands::RegisterRead(0x5004)),
];

/// Between them these cards send every command of the list.
fn cards() -> [Builder; 4] {
    let dscp = Model::builder(Profile::Cx4).trust_dscp(true);
    let vf = Model::builder(Profile::Cx5).vf(true);
    [
        Model::builder(Profile::Cx6dx),
        Model::builder(Profile::Cx7),
        dscp,
        vf,
    ]
}

fn refusing(card: Builder, refused: &[Commands]) -> Model {
    let model = card.build();
    for &commands in refused {
        model.fault(Fault::Refuse {
            commands,
            status: 2,
        });
    }
    model
}

#[test]
fn with_each_refusal_that_linux_tolerates_a_port_starts_forwards_and_stops() {
    for (name, commands) in TOLERATED {
        let mut refused = 0;
        for card in cards() {
            println!("{name}");
            // A link that the function may not raise is kept up by the port's owner.
            let model = refusing(card.port_starts_up(true), &[commands]);
            let mut rig = Rig::open(model, &config(256), &CardOptions::default()).unwrap();
            assert!(rig.port.link().unwrap().up);
            // Frames for other addresses need the promiscuous mode that may have been refused.
            let frames = Vec::from_iter((64..264).map(|len| frame_to(rig.port.mac(), len)));
            rig.inject(&frames);
            assert_eq!(rig.receive_all(0), frames);
            let replies = numbered_frames(200, 64);
            rig.send(&replies);
            assert_eq!(rig.sent(), replies);
            assert_eq!(rig.port.stats().unwrap().tx_packets, 200);
            rig.stop_port();
            refused += rig.model.counters().refused_commands;
            rig.finish();
        }
        assert!(refused > 0, "no card was sent the command of {name}");
    }
}

#[test]
fn a_port_takes_the_mtu_that_its_owner_allows() {
    let [port, vport] = [Commands::RegisterWrite(PMTU), VPORT_MTU];
    for refused in [&[port][..], &[vport], &[port, vport]] {
        let mut jumbo = config(64);
        jumbo.mtu = 9000;
        let model = refusing(Model::builder(Profile::Cx6dx), refused);
        let mut rig = Rig::open(model, &jumbo, &CardOptions::default()).unwrap();
        let mtu = rig.port.config().unwrap().mtu;
        assert_eq!(mtu, 1500, "{refused:?}");

        let longest = [frame(1, mtu + 14)];
        rig.send(&longest);
        assert_eq!(rig.sent(), longest);
        rig.inject(&longest);
        assert_eq!(rig.receive_all(0), longest);
        // A longer frame is counted as an error, and not as sent.
        let mut burst = rig.burst_of(&[frame(2, 4000)]);
        _ = rig.tx[0].send(&mut burst);
        let stats = rig.port.stats().unwrap();
        assert_eq!((stats.tx_packets, stats.tx_errors), (1, 1));
        drop(burst);
        rig.finish();
    }
}

#[test]
fn a_change_that_the_application_asks_for_still_reports_its_refusal() {
    let card = Model::builder(Profile::Cx6dx);
    let model = refusing(card, &[L2_TABLE_ENTRY, VPORT_PROMISCUOUS]);
    let mut rig = Rig::open(model, &filtering(64), &CardOptions::default()).unwrap();
    let added = rig.port.add_mac(MacAddress([2, 0, 0, 0, 0, 9]));
    assert_error_says(added, "SET_L2_TABLE_ENTRY failed");
    assert_error_says(rig.port.set_promiscuous(true), "MODIFY_NIC_VPORT_CONTEXT");
    // The refusals at the start do not stand in the way of other changes.
    rig.port.add_vlan(5).unwrap();
    rig.finish();
}

#[test]
fn capabilities_leave_out_what_firmware_refuses_to_tell() {
    let model = refusing(
        Model::builder(Profile::Cx6dx),
        &[Commands::RegisterRead(0x5008)],
    );
    let rig = Rig::open(model, &config(64), &CardOptions::default()).unwrap();
    let capabilities = rig.card.capabilities();
    assert!(!capabilities.wire_counters && capabilities.fec);
    rig.finish();
}

#[test]
fn a_port_forwards_although_the_state_of_its_link_is_refused() {
    let model = refusing(Model::builder(Profile::Cx6dx), &[Commands::Opcode(0x750)]);
    let mut rig = Rig::open(model, &config(256), &CardOptions::default()).unwrap();
    assert_error_says(rig.port.link(), "QUERY_VPORT_STATE failed");
    rig.assert_forwards();
    rig.finish();
}

#[test]
fn a_port_stops_although_its_l2_table_entry_stays() {
    let model = refusing(Model::builder(Profile::Cx6dx), &[Commands::Opcode(0x82b)]);
    let mut rig = Rig::open(model, &config(256), &CardOptions::default()).unwrap();
    rig.assert_forwards();
    rig.stop_port();
    // Only the reset at the end removes the entry.
    drop(rig.port);
    assert_error_says(rig.card.close(), "DELETE_L2_TABLE_ENTRY failed");
    rig.model.assert_clean();
}

#[test]
fn a_mode_that_was_refused_at_the_start_says_so() {
    let model = refusing(Model::builder(Profile::Cx6dx), &[VPORT_PROMISCUOUS]);
    let mut rig = Rig::open(model, &config(64), &CardOptions::default()).unwrap();
    assert_eq!(rig.port.promiscuous_status(), RxModeStatus::Refused);
    assert_eq!(rig.port.all_multicast_status(), RxModeStatus::Off);
    rig.model.clear_faults();
    rig.port.set_all_multicast(true).unwrap();
    assert_eq!(rig.port.promiscuous_status(), RxModeStatus::On);
    rig.finish();
}

#[test]
fn a_send_queue_recovers_although_its_tirs_cannot_be_refreshed() {
    let model = refusing(Model::builder(Profile::Cx5), &[Commands::Opcode(0x901)]);
    let mut rig = Rig::open(model, &filtering(64), &CardOptions::default()).unwrap();
    rig.model.fault(SEND_ERROR);
    rig.send(&[frame(0, 64)]);
    rig.model.settle();
    rig.tx[0].flush().unwrap_err();
    rig.tx[0].recover().unwrap();
    assert_eq!(rig.model.counters().refused_commands, 1);
    rig.send(&[frame(1, 64)]);
    assert_eq!(rig.sent(), [frame(1, 64)]);
    rig.finish();
}
