//! Flow rules that the driver writes into the card's memory (ICM) itself, as entries (STEs).
//!
//! ```text
//! address table -> root -> Ethernet type -> IPv4 five-tuple ----------------------> outlet
//!                                       `-> IPv6 destination -> source -> ports --^
//!                  every miss -> end entry -> main table: RSS
//! ```
//!
//! Only rules with the same five-tuple can match the same frame, so the card gets the one of them
//! that wins. Outlets are firmware's objects, as they are for its own rules.

mod areas;
mod icm;
mod ring;
mod roll;
mod support;
mod tree;
mod tuple;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use icm::Icm;
use roll::Roll;
pub(in crate::mlx5) use support::{check, lack};
use tree::{Leaf, Tree};
use tuple::Tuple;

use super::fate::{Outlet, Outlets};
use super::table::Table;
use super::targets::Targets;
use super::{RuleList, Rules};
use crate::error::{During, Error, Resource, Result};
use crate::ether::flow::{Checked, Fate};
use crate::ether::{Action, Rule, RuleId, RuleStats, Steering};
use crate::mem::check_headroom;
use crate::mlx5::backend::Backend;
use crate::mlx5::hca::Hca;
use crate::object::Dependencies;

const MAX_RULES: usize = 1 << 20;

/// Lists that grow with the rules can be too large for an allocation that cannot fail.
#[inline]
fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    (list.try_reserve(more).map_err(Into::into)).during("allocate the lists for more rules")
}

/// The action that rules gave, and the address of its destination. The destination's objects are
/// held beside it, so that a record of a rule keeps nothing on the card.
struct Exit {
    fate: Fate,
    address: u64,
}

struct Installed {
    tuple: Tuple,
    priority: u32,
    mark: Option<u32>,
    exit: Arc<Exit>,
}

impl Installed {
    fn leaf(&self, rule: RuleId) -> Leaf {
        Leaf {
            rule,
            address: self.exit.address,
            flow_tag: super::flow_tag(self.mark),
        }
    }

    fn rule(&self) -> Rule {
        let actions = self.mark.map(Action::Mark).into_iter();
        let actions = actions.chain([self.exit.fate.clone().into()]);
        Rule::new(self.tuple.pattern(), actions).with_priority(self.priority)
    }
}

impl RuleList for Roll<Installed> {
    fn to_vec(&self) -> Vec<(RuleId, Rule)> {
        let mut rules = Vec::with_capacity(self.len());
        rules.extend(self.iter().map(|(id, one)| (id, one.rule())));
        rules
    }
}

/// The fields are in the order of their release: the way in, the entries, and where they lead.
pub(super) struct SoftwareRules {
    pub entrance: Table,
    icm: Icm,
    tree: Tree,
    rules: Roll<Installed>,
    /// The rules that lose to another with their five-tuple, the next in line first.
    waiting: BTreeSet<(Tuple, u32, RuleId)>,
    /// One that no rule has stays until the card has forgotten the entries that led to it.
    exits: Vec<(Arc<Exit>, Arc<Outlet>)>,
    outlets: Outlets,
    /// The entries and where they lead, for an entrance that the card does not give up.
    behind: Arc<OnceLock<Box<dyn Send + Sync>>>,
    rest: Table,
    targets: Arc<Targets>,
}

impl Drop for SoftwareRules {
    fn drop(&mut self) {
        let reached = (self.icm.claims(), self.exits.clone(), self.rest.clone());
        self.behind.get_or_init(|| Box::new(reached));
    }
}

impl SoftwareRules {
    /// Frames that match no rule go on to `rest`.
    pub fn create(hca: &Arc<Hca>, targets: &Arc<Targets>, rest: &Table) -> Result<SoftwareRules> {
        let backend = &hca.backend;
        let mut icm = Icm::create(hca, &check(backend)?)?;
        let tree = Tree::create(
            &mut icm,
            backend.caps().general.vhca_id,
            known(backend, rest.address()?)?,
        )?;
        icm.drain()?;
        let behind = Arc::default();
        let dependencies = Dependencies::objects([&behind]);
        Ok(SoftwareRules {
            entrance: Table::of_software(backend, icm.address(0), dependencies)?,
            icm,
            tree,
            rules: Roll::new(),
            waiting: BTreeSet::new(),
            exits: Vec::new(),
            outlets: Outlets::default(),
            behind,
            rest: rest.clone(),
            targets: targets.clone(),
        })
    }

    fn plan(&self, rule: &Rule) -> Result<(Checked, Tuple)> {
        let function = self.targets.backend.nic();
        let checked = rule.check(self.targets.queues)?;
        let Some(tuple) = Tuple::of(&checked.matches) else {
            let why = "matches a whole five-tuple and nothing else: both IP addresses, TCP or UDP, \
                       and both ports";
            return Err(Steering::refusal(function, why));
        };
        tuple.follow(|path| self.tree.prefetch(path));
        if checked.count {
            return Err(Steering::refusal(function, "cannot count a rule's frames"));
        }
        if self.rules.len() >= MAX_RULES {
            return Err(function.exhausted(
                Resource::Rules,
                format!("a port can have at most {MAX_RULES} rules"),
            ));
        }
        if self.rules.len() % 1024 == 1023 {
            // Enough for every list to double.
            check_headroom(self.rules.len() * 256).during("keep more rules")?;
        }
        self.icm.check()?;
        Ok((checked, tuple))
    }

    fn known_exit(&self, fate: &Fate) -> Option<&(Arc<Exit>, Arc<Outlet>)> {
        self.exits.iter().find(|(exit, _)| exit.fate == *fate)
    }

    /// `fate` as its outlet would have it, if there is room for that.
    fn new_outlet(&mut self, fate: &Fate) -> Result<Fate> {
        let fate = self.targets.fill_fate(fate.clone())?;
        self.with_room(|rules| rules.outlets.check_room(&rules.targets, &fate))?;
        Ok(fate)
    }

    fn exit(&mut self, fate: Fate) -> Result<(Arc<Exit>, Arc<Outlet>)> {
        if let Some(exit) = self.known_exit(&fate) {
            return Ok(exit.clone());
        }
        let filled = self.new_outlet(&fate)?;
        // Without this, rules that each have an RSS action of their own would pile them up.
        if self.exits.iter().filter(|exit| is_idle(exit)).count() > self.exits.len() / 2 + 16 {
            self.tidy()?;
        }
        let outlet = self.outlets.open(&self.targets, &filled)?;
        let exit = Arc::new(Exit {
            fate,
            address: known(&self.targets.backend, outlet.address()?)?,
        });
        self.exits.push((exit.clone(), outlet.clone()));
        Ok((exit, outlet))
    }

    /// Releases what removed rules have left behind.
    fn tidy(&mut self) -> Result<()> {
        self.icm.sync()?;
        self.exits.retain(|exit| !is_idle(exit));
        Ok(())
    }

    fn with_room(&mut self, work: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        match work(self) {
            Err(Error::Exhausted { .. }) => self.tidy().and_then(|()| work(self)),
            outcome => outcome,
        }
    }
}

/// Firmware that keeps its objects' addresses to itself reports zero.
fn known(backend: &Arc<dyn Backend>, address: u64) -> Result<u64> {
    let why = "needs the addresses of firmware's tables and TIRs, which it does not report";
    (Some(address).filter(|&address| address != 0))
        .ok_or_else(|| Steering::refusal(backend.nic(), why))
}

fn is_idle((exit, _): &(Arc<Exit>, Arc<Outlet>)) -> bool {
    Arc::strong_count(exit) == 1
}

impl Rules for SoftwareRules {
    fn validate(&mut self, rule: &Rule) -> Result<()> {
        let (checked, _) = self.plan(rule)?;
        if self.known_exit(&checked.fate).is_none() {
            self.new_outlet(&checked.fate)?;
        }
        self.targets.backend.check_alive()
    }

    fn create(&mut self, rule: &Rule) -> Result<RuleId> {
        let (checked, tuple) = self.plan(rule)?;
        self.targets.backend.check_alive()?;
        if self.icm.wants_sync() {
            self.tidy()?;
        }
        self.rules.make_room()?;
        let (id, priority) = (RuleId::next(), checked.priority);
        let (exit, outlet) = self.exit(checked.fate)?;
        let new = Installed {
            tuple,
            priority,
            mark: checked.mark,
            exit,
        };
        tuple.follow(|path| -> Result<()> {
            let trail = self.tree.find(path);
            let holder = self.tree.leaf(&trail).map(|leaf| leaf.rule);
            let holder = holder.and_then(|id| Some((tuple, self.rules.get(id)?.priority, id)));
            if holder.is_some_and(|holder| holder.1 <= priority) {
                self.waiting.insert((tuple, priority, id));
            } else {
                self.with_room(|rules| rules.tree.set(&trail, new.leaf(id), &mut rules.icm))?;
                self.waiting.extend(holder);
            }
            Ok(())
        })?;
        self.outlets.in_use(&outlet);
        self.rules.push(id, new);
        Ok(id)
    }

    fn destroy(&mut self, id: RuleId) -> Result<()> {
        let &Installed {
            tuple, priority, ..
        } = self.rules.get(id).ok_or_else(RuleId::unknown)?;
        self.targets.backend.check_alive()?;
        if !self.waiting.remove(&(tuple, priority, id)) {
            let next = self.waiting.range((tuple, priority, id)..).next();
            match next.copied().filter(|next| next.0 == tuple) {
                Some(next @ (_, _, heir)) => {
                    let leaf = self.rules.get(heir).ok_or_else(RuleId::unknown)?.leaf(heir);
                    tuple
                        .follow(|path| self.tree.set(&self.tree.find(path), leaf, &mut self.icm))?;
                    self.waiting.remove(&next);
                }
                None => {
                    tuple.follow(|path| self.tree.remove(&self.tree.find(path), &mut self.icm))?
                }
            }
        }
        self.rules.remove(id);
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        self.tidy()
    }

    fn newest(&self) -> Option<RuleId> {
        self.rules.newest()
    }

    fn list(&self) -> Vec<(RuleId, Rule)> {
        self.rules.to_vec()
    }

    fn into_list(mut self: Box<Self>) -> Box<dyn RuleList> {
        Box::new(std::mem::replace(&mut self.rules, Roll::new()))
    }

    fn query(&self, id: RuleId) -> Result<RuleStats> {
        Err(match self.rules.get(id).is_some() {
            true => RuleId::uncounted(),
            false => RuleId::unknown(),
        })
    }

    fn drops(&self) -> Result<Option<u64>> {
        self.outlets.drops()
    }
}
