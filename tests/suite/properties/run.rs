//! Trying many random programs, shrinking those that go wrong, and counting the outcomes.
//!
//! `PROPERTY_CASES` is the number of programs, and `PROPERTY_SEED` the seed of the first. `PROPERTY_EXPORT` and
//! `PROPERTY_BUILD` say that one program in that many is exported, or built.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::time::{Duration, Instant};

use tch::Tensor;
use tch2trt::Precision;

use super::programs::Program;
use super::verdict::{Outcome, Verdict};
use super::{exported, reduced, scripted};
use crate::worker::Worker;

const SHRINKING_TIME: Duration = Duration::from_secs(10);
const PROGRESS_EVERY: u64 = 500;

/// One way of trying a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Leg {
    Fp32,
    Fp16,
    Export,
    BuildFp32,
    BuildFp16,
}

impl Leg {
    fn all_for(seed: u64) -> Vec<Self> {
        let mut legs = vec![Self::Fp32, Self::Fp16];
        if seed.is_multiple_of(setting("PROPERTY_EXPORT", 4)) {
            legs.push(Self::Export);
        }
        let period = setting("PROPERTY_BUILD", 4);
        if (seed + 1).is_multiple_of(period) {
            legs.push(if (seed / period).is_multiple_of(2) { Self::BuildFp32 } else { Self::BuildFp16 });
        }
        legs
    }

    fn judge(self, program: &Program, expected: &[Vec<Tensor>], worker: &mut Worker) -> Outcome {
        let outcome = catch_unwind(AssertUnwindSafe(|| match self {
            Self::Fp32 => scripted::compare(program, expected),
            Self::Fp16 => reduced::compare(program, expected),
            Self::Export => exported::compare(program, expected, worker),
            Self::BuildFp32 => scripted::build(program, Precision::Fp32),
            Self::BuildFp16 => scripted::build(program, Precision::Fp16),
        }));
        outcome.unwrap_or_else(|_| Err("it panicked".into()))
    }

    /// The simplest program that is found in the time and is wrong too, with what is wrong.
    fn shrink(self, program: &Program, why: String, worker: &mut Worker) -> (Program, String) {
        let start = Instant::now();
        let simpler = |(program, _): &(Program, String)| {
            let mut candidates = program.simpler().take_while(|_| start.elapsed() < SHRINKING_TIME);
            candidates.find_map(|next| self.judge(&next, &next.runs()?, worker).err().map(|why| (next, why)))
        };
        std::iter::successors(Some((program.clone(), why)), simpler).last().unwrap()
    }
}

/// What came of one leg.
#[derive(Default)]
struct Tally {
    verdicts: BTreeMap<Verdict, usize>,
    wrong: Vec<u64>,
    time: Duration,
}

impl Tally {
    fn taken(&self) -> usize {
        self.verdicts.values().sum::<usize>() + self.wrong.len()
    }

    fn matched(&self) -> usize {
        self.verdicts.range(..=Verdict::MatchesWithinLimits).map(|(_, count)| count).sum()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} programs in {:.0?}, {} wrong", self.taken(), self.time, self.wrong.len())?;
        let verdicts: Vec<_> = self.verdicts.iter().collect();
        for alike in verdicts.chunk_by(|(one, _), (other, _)| one.label() == other.label()) {
            write!(f, "; {} {}", alike.iter().map(|(_, count)| *count).sum::<usize>(), alike[0].0.label())?;
            let cause = |(verdict, count): &(&Verdict, &usize)| match verdict {
                Verdict::Refused(cause) | Verdict::NotExportable(cause) => Some(format!("{cause} {count}")),
                _ => None,
            };
            if let Some(causes) = alike.iter().map(cause).collect::<Option<Vec<_>>>() {
                write!(f, " ({})", causes.join(", "))?;
            }
        }
        Ok(())
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn a_random_program_builds_and_matches_libtorch_or_is_refused_by_name() {
    // Optimising a graph that runs a few times costs more than it gains.
    tch::jit::set_graph_executor_optimize(false);
    let first = setting("PROPERTY_SEED", 0);
    let count = setting("PROPERTY_CASES", 80);
    // If the process hangs or dies, this says on what.
    let current = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("random-program-{first}"));
    let start = Instant::now();
    let mut worker = Worker::new("properties/worker.py");
    let mut tallies = BTreeMap::<Leg, Tally>::new();
    for (done, seed) in (1_u64..).zip(first..first + count) {
        std::fs::write(&current, format!("seed {seed}\n")).unwrap();
        let program = Program::random(seed);
        std::fs::write(&current, format!("seed {seed}: {program}\n")).unwrap();
        let expected = program.runs().unwrap();
        let mut converts = true;
        for leg in Leg::all_for(seed) {
            // The other legs of a script would only find the same again.
            if !converts && leg != Leg::Export {
                continue;
            }
            let began = Instant::now();
            let outcome = leg.judge(&program, &expected, &mut worker);
            let tally = tallies.entry(leg).or_default();
            tally.time += began.elapsed();
            if leg == Leg::Fp32 {
                converts = matches!(outcome, Ok(Verdict::Matches | Verdict::MatchesWithinLimits));
            }
            match outcome {
                Ok(verdict) => {
                    if verdict == Verdict::Misrecorded {
                        println!("seed {seed} is exported wrongly by PyTorch: {program}");
                    }
                    *tally.verdicts.entry(verdict).or_default() += 1;
                }
                Err(why) => {
                    let (program, why) = leg.shrink(&program, why, &mut worker);
                    println!("seed {seed} is wrong in {leg:?}, and comes down to {program}: {why}");
                    tally.wrong.push(seed);
                }
            }
        }
        if done.is_multiple_of(PROGRESS_EVERY) {
            let wrong: usize = tallies.values().map(|tally| tally.wrong.len()).sum();
            println!("{done} of {count} in {:.0?}, {wrong} wrong", start.elapsed());
        }
    }
    std::fs::remove_file(current).ok();
    println!("{count} programs from seed {first} in {:.0?}", start.elapsed());
    for (leg, tally) in &tallies {
        println!("{leg:?}: {tally}");
    }
    for (leg, tally) in &tallies {
        assert_eq!(tally.wrong, [0; 0], "these seeds are wrong in {leg:?}");
        let least = if *leg == Leg::Export { 5 } else { 8 };
        assert!(
            tally.taken() < 20 || tally.matched() * 10 >= tally.taken() * least,
            "refusing is no way to pass {leg:?}"
        );
    }
}
