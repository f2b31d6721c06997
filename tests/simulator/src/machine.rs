//! Two devices: their memory, and streams that put off all work until something waits for it.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use serde_bytes::ByteBuf;

use crate::protocol::{Evaluator, Plan, Question};
use crate::runtime::Objects;

/// The compute capability of each device.
pub(crate) const CAPABILITIES: [i32; 2] = [86, 89];
pub(crate) const ALIGNMENT: u64 = 256;
/// What new memory holds: NaN in every float, and -1 in every integer. Freed memory is never given out again.
pub(crate) const POISON: u8 = 0xff;

/// A stream, an event, a graph, or one of TensorRT's objects.
pub(crate) type Handle = usize;

thread_local! {
    /// The device whose context is current.
    pub(crate) static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub(crate) enum Broken {
    /// CUDA or TensorRT would report this.
    Refused(String),
    /// Anything might happen.
    Undefined(String),
}

pub(crate) type Result<T = ()> = std::result::Result<T, Broken>;

pub(crate) fn refused<T>(message: impl Into<String>) -> Result<T> {
    Err(Broken::Refused(message.into()))
}

pub(crate) fn undefined<T>(message: impl Into<String>) -> Result<T> {
    Err(Broken::Undefined(message.into()))
}

pub(crate) fn current() -> Result<usize> {
    CURRENT.get().map_or_else(|| undefined("the thread has no current context"), Ok)
}

pub(crate) fn require_current(device: usize) -> Result {
    match current()? {
        other if other != device => {
            undefined(format!("device {other} is current in a call for device {device}"))
        }
        _ => Ok(()),
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub(crate) address: u64,
    pub(crate) length: usize,
}

#[derive(Clone)]
pub(crate) enum Work {
    Write(u64, Arc<[u8]>),
    Copy { from: Span, to: u64 },
    Free(u64),
    Wait(Mark),
    Run(Run),
}

/// One run of an engine.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) context: Handle,
    pub(crate) plan: Arc<Plan>,
    /// How often the context's shapes had changed by then.
    pub(crate) epoch: usize,
    pub(crate) inputs: Vec<(Vec<i64>, Span)>,
    pub(crate) outputs: Vec<Span>,
}

impl Work {
    fn addresses(&self) -> Vec<u64> {
        match self {
            Self::Write(to, _) => vec![*to],
            Self::Copy { from, to } => vec![from.address, *to],
            Self::Free(_) | Self::Wait(_) => Vec::new(),
            Self::Run(run) => {
                run.inputs.iter().map(|(_, span)| span).chain(&run.outputs).map(|span| span.address).collect()
            }
        }
    }
}

/// The point in a stream at which it has done this much work.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    stream: Handle,
    position: usize,
}

#[derive(Default)]
pub(crate) struct Stream {
    device: usize,
    pending: VecDeque<Work>,
    done: usize,
    /// The work so far of a graph that it is capturing.
    pub(crate) capture: Option<Vec<Work>>,
}

struct Allocation {
    device: usize,
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Machine {
    allocations: BTreeMap<u64, Allocation>,
    bytes_so_far: u64,
    handles_so_far: usize,
    streams: HashMap<Handle, Stream>,
    pub(crate) events: HashMap<Handle, Mark>,
    pub(crate) graphs: HashMap<Handle, Vec<Work>>,
    pub(crate) objects: Objects,
    pub(crate) evaluator: Evaluator,
    tallies: HashMap<String, usize>,
}

impl Machine {
    pub(crate) fn tally(&mut self, what: &str) {
        *self.tallies.entry(what.into()).or_default() += 1;
    }

    pub(crate) fn count(&self, what: &str) -> usize {
        match what {
            "allocations" => self.allocations.len(),
            "contexts" => self.objects.contexts.len(),
            "pending runs" => self.pending().filter(|work| matches!(work, Work::Run(_))).count(),
            _ => self.tallies.get(what).copied().unwrap_or(0),
        }
    }

    /// The handles below these are the devices' default streams.
    pub(crate) fn new_handle(&mut self) -> Handle {
        self.handles_so_far += 1;
        0x100 + self.handles_so_far
    }

    pub(crate) fn allocate(&mut self, length: usize) -> Result<u64> {
        if length == 0 {
            return refused("an allocation of no bytes");
        }
        let address = ALIGNMENT + self.bytes_so_far;
        self.bytes_so_far += (length as u64).next_multiple_of(ALIGNMENT) + ALIGNMENT;
        self.allocations.insert(address, Allocation { device: current()?, bytes: vec![POISON; length] });
        Ok(address)
    }

    pub(crate) fn free(&mut self, address: u64) -> Result {
        let Some(freed) = self.allocations.remove(&address) else {
            return undefined("memory is freed that is not allocated");
        };
        let range = address..address + freed.bytes.len() as u64;
        if self.pending().flat_map(Work::addresses).any(|used| range.contains(&used)) {
            return undefined("memory is freed under pending work");
        }
        Ok(())
    }

    pub(crate) fn memory(&mut self, device: usize, Span { address, length }: Span) -> Result<&mut [u8]> {
        let Some((start, allocation)) = self.allocations.range_mut(..=address).next_back() else {
            return undefined("an address is not that of allocated memory");
        };
        let offset = (address - start) as usize;
        match allocation.bytes.get_mut(offset..offset + length) {
            None => undefined("memory is used that is freed, or past its end"),
            Some(_) if allocation.device != device => undefined("memory of another device is used"),
            Some(bytes) => Ok(bytes),
        }
    }

    pub(crate) fn new_stream(&mut self) -> Result<Handle> {
        let handle = self.new_handle();
        self.streams.insert(handle, Stream { device: current()?, ..Stream::default() });
        Ok(handle)
    }

    /// A stream of the current device. 0 is its default stream.
    pub(crate) fn stream(&mut self, handle: Handle) -> Result<&mut Stream> {
        let device = current()?;
        if handle == 0 {
            return Ok(self.streams.entry(device).or_insert(Stream { device, ..Stream::default() }));
        }
        let Some(stream) = self.streams.get_mut(&handle) else { return undefined("the stream is destroyed") };
        require_current(stream.device)?;
        Ok(stream)
    }

    pub(crate) fn destroy_stream(&mut self, handle: Handle) -> Result {
        self.synchronize(handle)?;
        self.streams.remove(&handle);
        Ok(())
    }

    pub(crate) fn submit(&mut self, stream: Handle, work: Work) -> Result {
        let stream = self.stream(stream)?;
        match (&mut stream.capture, work) {
            (Some(_), Work::Free(_) | Work::Wait(_)) => return refused("a capture cannot hold this work"),
            (Some(graph), work) => graph.push(work),
            (None, work) => stream.pending.push_back(work),
        }
        Ok(())
    }

    /// The end of the work that is on a stream now.
    pub(crate) fn mark(&mut self, handle: Handle) -> Result<Mark> {
        let stream = self.stream(handle)?;
        if stream.capture.is_some() {
            return refused("something waits for a stream that is capturing");
        }
        let position = stream.done + stream.pending.len();
        Ok(Mark { stream: if handle == 0 { stream.device } else { handle }, position })
    }

    pub(crate) fn synchronize(&mut self, stream: Handle) -> Result {
        let mark = self.mark(stream)?;
        self.reach(mark)
    }

    pub(crate) fn synchronize_device(&mut self) -> Result {
        let device = current()?;
        let own = self.streams.iter().filter(|(_, stream)| stream.device == device);
        let marks: Vec<_> = own.map(|(&stream, _)| Mark { stream, position: usize::MAX }).collect();
        marks.into_iter().try_for_each(|mark| self.reach(mark))
    }

    pub(crate) fn is_running(&self, context: Handle) -> bool {
        self.pending().any(|work| matches!(work, Work::Run(run) if run.context == context))
    }

    fn pending(&self) -> impl Iterator<Item = &Work> {
        self.streams.values().flat_map(|stream| &stream.pending)
    }

    /// Does the work up to `mark`, and of other streams only what that work waits for.
    fn reach(&mut self, mark: Mark) -> Result {
        while let Some(stream) =
            self.streams.get_mut(&mark.stream).filter(|stream| stream.done < mark.position)
            && let Some(work) = stream.pending.pop_front()
        {
            stream.done += 1;
            let device = stream.device;
            self.perform(device, work)?;
        }
        Ok(())
    }

    fn perform(&mut self, device: usize, work: Work) -> Result {
        match work {
            Work::Write(address, bytes) => {
                self.memory(device, Span { address, length: bytes.len() })?.copy_from_slice(&bytes);
                Ok(())
            }
            Work::Copy { from, to } => {
                let bytes = Arc::from(&*self.memory(device, from)?);
                self.perform(device, Work::Write(to, bytes))
            }
            Work::Free(address) => self.free(address),
            Work::Wait(mark) => self.reach(mark),
            Work::Run(run) => {
                let mut inputs = Vec::new();
                for (shape, span) in run.inputs {
                    inputs.push((shape, ByteBuf::from(&*self.memory(device, span)?)));
                }
                let outputs: Vec<ByteBuf> = self
                    .evaluator
                    .ask(&run.plan.recording, Question::Run(inputs))
                    .map_err(Broken::Undefined)?;
                for (span, bytes) in run.outputs.into_iter().zip(outputs) {
                    self.memory(device, span)?.copy_from_slice(&bytes);
                }
                Ok(())
            }
        }
    }
}
