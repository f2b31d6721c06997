//! The model as a tree of modules, with what the account says of each.

use std::collections::{BTreeSet, HashMap};

use tch2trt_network::program::Obstacle;

use crate::account::{Account, Kept};

/// One module. Its precisions, weights, traffic and counts take in those of the modules within it.
#[derive(Default)]
pub(crate) struct Module<'a> {
    pub(crate) path: &'a str,
    /// The positions of the modules directly within it.
    pub(crate) children: Vec<usize>,
    pub(crate) precisions: BTreeSet<&'static str>,
    pub(crate) error: Option<f64>,
    pub(crate) weights: u64,
    pub(crate) traffic: u64,
    /// The line of its own first operator.
    pub(crate) source: Option<&'a str>,
    pub(crate) obstacles: Vec<&'a Obstacle>,
    pub(crate) has_obstacles: bool,
    pub(crate) kept: Vec<&'a Kept>,
}

/// The first module is the model itself.
pub(crate) struct Tree<'a> {
    pub(crate) modules: Vec<Module<'a>>,
    positions: HashMap<&'a str, usize>,
}

impl<'a> Tree<'a> {
    /// Modules are in the order in which they run, as far as that is known, and otherwise in that of their weights.
    pub(crate) fn new(account: &'a Account) -> Self {
        let mut tree = Self { modules: vec![Module::default()], positions: [("", 0)].into() };
        for difference in account.module_errors.iter().flatten() {
            tree.at(&difference.name).error = Some(difference.effective());
        }
        tree.at("").error = account.output_errors.iter().map(|output| output.effective()).reduce(f64::max);
        for layer in &account.layers {
            tree.along(&layer.origin.module, |module| _ = module.precisions.insert(layer.precision));
            let module = tree.at(&layer.origin.module);
            module.source = module.source.or(layer.origin.source.as_deref());
        }
        for (path, count) in &account.parameters {
            tree.along(parent(path), |module| module.weights += count);
        }
        for (path, bytes) in &account.traffic {
            tree.along(path, |module| module.traffic += bytes);
        }
        for obstacle in &account.obstacles {
            tree.along(&obstacle.module, |module| module.has_obstacles = true);
            tree.at(&obstacle.module).obstacles.push(obstacle);
        }
        for kept in &account.kept {
            tree.at(&kept.origin.module).kept.push(kept);
        }
        let numbers: Vec<Option<u64>> =
            tree.modules.iter().map(|module| module.path.rsplit('.').next()?.parse().ok()).collect();
        for module in &mut tree.modules {
            if module.children.iter().all(|child| numbers[*child].is_some()) {
                module.children.sort_by_key(|child| numbers[*child]);
            }
        }
        tree
    }

    pub(crate) fn is_leaf(&self, path: &str) -> bool {
        self.modules[self.positions[path]].children.is_empty()
    }

    /// The module at `path`, which is added with those around it if it is new.
    fn at(&mut self, path: &'a str) -> &mut Module<'a> {
        if !self.positions.contains_key(path) {
            self.at(parent(path));
            let position = self.modules.len();
            self.modules.push(Module { path, ..Module::default() });
            self.positions.insert(path, position);
            self.at(parent(path)).children.push(position);
        }
        &mut self.modules[self.positions[path]]
    }

    /// Changes the module at `path`, and each that holds it.
    fn along(&mut self, mut path: &'a str, change: impl Fn(&mut Module)) {
        while !path.is_empty() {
            change(self.at(path));
            path = parent(path);
        }
        change(self.at(""));
    }
}

pub(crate) fn parent(path: &str) -> &str {
    path.rsplit_once('.').map_or("", |(parent, _)| parent)
}
