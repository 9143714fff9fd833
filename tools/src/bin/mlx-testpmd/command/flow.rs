//! Flow rules. Each port numbers its own from 0.

use anyhow::{Context, Result, ensure};
use mlx_pmd::{Rule, RuleId};

use super::{Args, Command};
use crate::session::Session;
use crate::testbed::{Installed, Slot};

#[rustfmt::skip]
pub(super) const COMMANDS: &[Command] = &[
    Command("flow validate <port> <rule>", "Runs every check of flow create, and changes nothing", validate),
    Command("flow create <port> <rule>", "Puts a rule in force", create),
    Command("flow list <port>", "Lists the rules in the order in which they apply", list),
    Command("flow query <port> <id> count", "Shows what a rule with the action count has matched", query),
    Command("flow destroy <port> <rules>", "Removes rules, as in rule 0 rule 2", destroy),
    Command("flow flush <port>", "Removes every rule", flush),
];

fn slot<'a>(session: &'a mut Session, args: &Args) -> Result<&'a mut Slot> {
    let port = session.config.port(args.number(0))?;
    Ok(session.testbed.slot(port))
}

fn rule(session: &Session, args: &Args) -> Result<Rule> {
    let port = session.config.port(args.number(0))?;
    let settings = &session.config.ports[&port];
    ensure!(settings.started, "Please start port {port} first");
    args.rule(1).rule(settings.port.rss.fields)
}

fn id(slot: &Slot, number: usize) -> Result<RuleId> {
    let installed = slot.rules.get(&number).map(|installed| installed.id);
    installed.with_context(|| format!("Flow rule #{number} not found"))
}

fn validate(session: &mut Session, args: &Args) -> Result<()> {
    let rule = rule(session, args)?;
    slot(session, args)?.port.validate_rule(&rule)?;
    session.say("Flow rule validated")
}

fn create(session: &mut Session, args: &Args) -> Result<()> {
    let (rule, outline) = (rule(session, args)?, args.rule(1).outline);
    let slot = slot(session, args)?;
    let id = slot.port.port_mut().create_rule(&rule)?;
    let number = slot.rules.keys().last().map_or(0, |last| last + 1);
    slot.rules.insert(number, Installed { id, rule, outline });
    session.say(format!("Flow rule #{number} created"))
}

fn list(session: &mut Session, args: &Args) -> Result<()> {
    let mut rules: Vec<_> = slot(session, args)?.rules.iter().collect();
    rules.sort_by_key(|(_, installed)| installed.rule.priority);
    let mut text = String::from("ID\tGroup\tPrio\tAttr\tRule");
    for (number, Installed { rule, outline, .. }) in rules {
        text += &format!("\n{number}\t0\t{}\ti--\t{outline}", rule.priority);
    }
    session.say(text)
}

fn query(session: &mut Session, args: &Args) -> Result<()> {
    let slot = slot(session, args)?;
    let stats = slot.port.query_rule(id(slot, args.number(1))?)?;
    session.say(format!(
        "COUNT:\n hits_set: 1\n bytes_set: 1\n hits: {}\n bytes: {}",
        stats.packets, stats.bytes
    ))
}

fn destroy(session: &mut Session, args: &Args) -> Result<()> {
    let numbers = std::collections::BTreeSet::from_iter(args.numbers(1));
    for &number in &numbers {
        id(slot(session, args)?, number)?;
    }
    for number in numbers {
        remove(slot(session, args)?, number)?;
        session.say(format!("Flow rule #{number} destroyed"))?;
    }
    Ok(())
}

fn flush(session: &mut Session, args: &Args) -> Result<()> {
    let slot = slot(session, args)?;
    while let Some(&number) = slot.rules.keys().next() {
        remove(slot, number)?;
    }
    Ok(())
}

fn remove(slot: &mut Slot, number: usize) -> Result<()> {
    let id = id(slot, number)?;
    slot.port.port_mut().destroy_rule(id)?;
    slot.rules.remove(&number);
    Ok(())
}
