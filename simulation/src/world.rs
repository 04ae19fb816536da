//! One seed's cluster, and what its hosts and its faults know of each other.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use humpyard_master::Master;
use humpyard_proto::rpc::{ClusterReport, MasterChange};
use humpyard_transport::{Address, Env};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::dice::Dice;
use crate::disk::SimulatedDisk;
use crate::network::Interface;
use crate::store::SimulatedStore;

pub const APPLICATIONS: [&str; 2] = ["app0", "app1"];
/// The one host that no fault touches.
pub const OPERATOR: &str = "operator";
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How far the faults may go, and so what the cluster must withstand.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Regime {
    /// Faults overlap freely, and only the first worker ever loses data. No read may fail.
    OneVictim,
    /// Any worker may lose data, once the last loss has been made good. No read may fail.
    InTurn,
    /// Anything goes. A read may fail if no whole copy is left.
    Unbounded,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Starting,
    Storm,
    /// The faults are over, and the cluster mends.
    Calm,
    /// The mended cluster may have lost power, and everything is read once more.
    Reckoning,
}

pub enum Order {
    Masters(MasterChange, Address),
    Drain(Address),
}

pub struct Server {
    pub address: Address,
    pub interface: Interface,
    /// A master has a store, and a worker disks.
    pub store: Arc<SimulatedStore>,
    pub disks: Vec<Arc<SimulatedDisk>>,
    /// Until then its host refuses connections.
    pub down_until: Cell<Duration>,
    /// A fault has silenced it for longer than its grace.
    pub vanished: Cell<bool>,
    pub terminate: RefCell<CancellationToken>,
    pub running_master: RefCell<Weak<Master>>,
    /// A running worker's boot id.
    pub boot: Cell<u64>,
}

pub struct World {
    pub dice: Dice,
    pub regime: Regime,
    /// Of five, three found the cluster and the operator adds and removes.
    pub masters: Vec<Rc<Server>>,
    pub workers: Vec<Rc<Server>>,
    pub phase: Cell<Phase>,
    pub orders: RefCell<VecDeque<Order>>,
    /// The operator's last look at the cluster, and when it asked.
    pub report: RefCell<(Duration, Rc<ClusterReport>)>,
    pub settled_applications: Cell<usize>,
    pub finished_applications: Cell<usize>,
}

impl World {
    pub fn new(seed: u64) -> Self {
        let dice = Dice::new(seed);
        let server = |host: String, disks: usize| {
            let disk = |n| SimulatedDisk::new(format!("/{host}/disk{n}"), dice.clone());
            Rc::new(Server {
                disks: (0..disks).map(disk).collect(),
                address: Address { host, port: 7450 },
                interface: Interface::default(),
                store: SimulatedStore::new(dice.clone()),
                down_until: Cell::default(),
                vanished: Cell::default(),
                terminate: RefCell::default(),
                running_master: RefCell::default(),
                boot: Cell::default(),
            })
        };
        Self {
            regime: *dice.pick(&[Regime::OneVictim, Regime::InTurn, Regime::Unbounded]),
            masters: (0..*dice.pick(&[1, 3, 3, 3, 5]))
                .map(|n| server(format!("master{n}"), 0))
                .collect(),
            workers: (0..dice.within(2..6))
                .map(|n| server(format!("worker{n}"), dice.within(1..3)))
                .collect(),
            phase: Cell::new(Phase::Starting),
            orders: RefCell::default(),
            report: RefCell::default(),
            settled_applications: Cell::new(0),
            finished_applications: Cell::new(0),
            dice,
        }
    }

    pub fn env(&self, interface: Interface) -> Env {
        let dice = self.dice.clone();
        Env {
            network: Arc::new(interface),
            clock: Arc::new(|| UNIX_EPOCH + now()),
            random: Arc::new(move || dice.word()),
        }
    }

    /// Faults that must cost no data are shorter than this.
    pub fn worker_grace(&self) -> Duration {
        Duration::from_secs(match self.regime {
            Regime::OneVictim => 120,
            Regime::InTurn => 10,
            Regime::Unbounded => 3,
        })
    }

    pub fn master_addresses(&self) -> Vec<Address> {
        self.masters.iter().map(|master| master.address.clone()).collect()
    }

    pub async fn until(&self, phase: Phase) {
        while self.phase.get() < phase {
            sleep(POLL_INTERVAL).await;
        }
    }

    /// The first report from now on that is `good`.
    pub async fn next_report(&self, good: impl Fn(&ClusterReport) -> bool) -> Rc<ClusterReport> {
        let since = now();
        loop {
            sleep(POLL_INTERVAL / 2).await;
            let (asked, report) = self.report.borrow().clone();
            if asked > since && good(&report) {
                return report;
            }
        }
    }
}

pub fn now() -> Duration {
    turmoil::sim_elapsed().expect("only hosts ask the time")
}
