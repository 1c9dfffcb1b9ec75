// The model of src/scheduler.rs, for any number of threads and of bells.
//
// Sets stand for its bit sets, and a table for its heap of deadlines.

include "run_queue.dfy"

module Scheduling {
  import opened RunQueue

  datatype Scheduler = Scheduler(
    queue: Queue,
    deadlines: seq<Option>,
    latched: seq<set<nat>>,
    listeners: seq<set<nat>>,
    awaited: seq<set<nat>>,
    woken: set<nat>)

  datatype Operation =
    | DoAdmit(thread: nat)
    | DoExit(thread: nat)
    | DoWake(thread: nat)
    | DoUnblock(thread: nat)
    | DoBlock(thread: nat, bells: set<nat>, deadline: Option)
    | DoTakeNews(thread: nat, bells: set<nat>)
    | DoRing(bells: set<nat>)
    | DoExpire(now: nat)
    | DoPreempt
    | DoChoose

  // The invariant.

  predicate Sized(s: Scheduler) {
    |s.deadlines| == |s.awaited| == |s.queue.states| && |s.listeners| == |s.latched|
  }

  // The tables list blocked threads only, and agree with each other.
  predicate Consistent(s: Scheduler) {
    && Sized(s)
    && Valid(s.queue)
    && (forall bell: nat, thread: nat :: bell < |s.listeners| && thread < |s.awaited| ==>
          (thread in s.listeners[bell] <==> bell in s.awaited[thread]))
    && (forall thread: nat :: thread < |s.awaited| && s.queue.states[thread] != Blocked ==>
          s.awaited[thread] == {} && s.deadlines[thread] == None)
  }

  predicate Sound(s: Scheduler) {
    && Consistent(s)
    && forall thread: nat :: thread < |s.awaited| && s.queue.states[thread] == Blocked ==>
         !HasNews(s, thread, s.awaited[thread])
  }

  // Some blocked threads have been readied, and nothing else has happened.
  predicate Readied(s: Scheduler, r: Scheduler) {
    && Consistent(s) && Consistent(r) && Follows(s.queue, r.queue)
    && r.queue.running == s.queue.running && r.latched == s.latched && r.woken == s.woken
    && forall thread: nat :: thread < |s.awaited| ==>
         || (s.queue.states[thread] == Blocked && r.queue.states[thread] == Ready)
         || (&& r.queue.states[thread] == s.queue.states[thread]
             && r.awaited[thread] == s.awaited[thread]
             && r.deadlines[thread] == s.deadlines[thread])
  }

  // The operations.

  function method Start(threads: nat, bells: nat): (s: Scheduler)
    requires threads > 0
    ensures Sound(s)
  {
    var none: set<nat> := {};
    Scheduler(New(threads), Repeat(None, threads), Repeat(none, bells), Repeat(none, bells),
              Repeat(none, threads), none)
  }

  predicate method HasNews(s: Scheduler, thread: nat, bells: set<nat>) {
    thread in s.woken || exists bell :: bell in bells && bell < |s.latched| && thread in s.latched[bell]
  }

  // What `take_news` returns.
  function method News(s: Scheduler, thread: nat, bells: set<nat>): set<nat> {
    set bell | bell in bells && bell < |s.latched| && thread in s.latched[bell]
  }

  function method TakeNews(s: Scheduler, thread: nat, bells: set<nat>): (r: Scheduler)
    requires Sound(s)
    ensures Sound(r) && r.queue == s.queue
  {
    s.(woken := s.woken - {thread}, latched := Mark(s.latched, bells, thread, false))
  }

  function method Block(s: Scheduler, thread: nat, bells: set<nat>, deadline: Option): (r: Scheduler)
    requires Sound(s) && Is(s.queue, thread, Running) && !HasNews(s, thread, bells)
    ensures Sound(r) && r.queue == Leave(s.queue, Blocked)
  {
    s.(queue := Leave(s.queue, Blocked),
       awaited := s.awaited[thread := bells],
       listeners := Mark(s.listeners, bells, thread, true),
       deadlines := s.deadlines[thread := deadline])
  }

  function method Rouse(s: Scheduler, thread: nat): (r: Scheduler)
    requires Consistent(s) && thread < |s.awaited|
    ensures Readied(s, r) && r.queue.states[thread] != Blocked
  {
    s.(listeners := Mark(s.listeners, s.awaited[thread], thread, false),
       awaited := s.awaited[thread := {}],
       deadlines := s.deadlines[thread := None],
       queue := Unblock(s.queue, thread))
  }

  // Those of `threads` that are below `bound`, lowest first.
  function method RouseAll(s: Scheduler, threads: set<nat>, bound: nat): (r: Scheduler)
    requires Consistent(s) && bound <= |s.awaited|
    ensures Readied(s, r)
    ensures forall thread: nat :: thread < bound && thread in threads ==> r.queue.states[thread] != Blocked
    decreases bound
  {
    if bound == 0 then s else
      var r := RouseAll(s, threads, bound - 1);
      if bound - 1 in threads then Rouse(r, bound - 1) else r
  }

  function method RingOne(s: Scheduler, bell: nat): (r: Scheduler)
    requires Sound(s) && bell < |s.latched|
    ensures Sound(r) && OnlyReadies(s.queue, r.queue)
    ensures r.latched == s.latched[bell := Everyone(|s.awaited|)]
  {
    var rung := s.(latched := s.latched[bell := Everyone(|s.awaited|)]);
    RouseAll(rung, s.listeners[bell], |s.awaited|)
  }

  // Those of `bells` that are below `bound`, lowest first.
  function method Ring(s: Scheduler, bells: set<nat>, bound: nat): (r: Scheduler)
    requires Sound(s) && bound <= |s.latched|
    ensures Sound(r) && OnlyReadies(s.queue, r.queue) && |r.latched| == |s.latched|
    ensures forall bell: nat :: bell < bound && bell in bells ==> r.latched[bell] == Everyone(|s.awaited|)
    decreases bound
  {
    if bound == 0 then s else
      var r := Ring(s, bells, bound - 1);
      if bound - 1 in bells then RingOne(r, bound - 1) else r
  }

  // Of the threads among `sleepers` and below `bound`, the one with the first deadline.
  function method Earliest(deadlines: seq<Option>, sleepers: set<nat>, bound: nat): (first: Option)
    requires bound <= |deadlines|
    ensures first.Some? ==> first.value < bound && first.value in sleepers && deadlines[first.value].Some?
    ensures forall thread: nat :: thread < bound && thread in sleepers && deadlines[thread].Some? ==>
      first.Some? && deadlines[first.value].value <= deadlines[thread].value
  {
    if bound == 0 then None else
      var first, last := Earliest(deadlines, sleepers, bound - 1), bound - 1;
      if last in sleepers && deadlines[last].Some?
         && (first.None? || deadlines[last].value < deadlines[first.value].value)
      then Some(last) else first
  }

  function method Expire(s: Scheduler, now: nat, sleepers: set<nat>): (r: Scheduler)
    requires Consistent(s)
    ensures Readied(s, r)
    ensures forall thread: nat :: thread < |r.deadlines| && thread in sleepers && r.deadlines[thread].Some? ==>
      now < r.deadlines[thread].value
    decreases sleepers
  {
    var first := Earliest(s.deadlines, sleepers, |s.deadlines|);
    if first.Some? && s.deadlines[first.value].value <= now
    then Expire(Rouse(s, first.value), now, sleepers - {first.value})
    else s
  }

  // Whether the operation is carried out. One that is refused changes nothing.
  predicate method Accepts(s: Scheduler, operation: Operation) {
    match operation
    case DoAdmit(thread) => Is(s.queue, thread, Absent)
    case DoExit(thread) => Is(s.queue, thread, Running)
    case DoWake(thread) => thread < |s.queue.states| && !Is(s.queue, thread, Absent)
    case DoUnblock(thread) => thread < |s.queue.states|
    case DoBlock(thread, bells, _) => Is(s.queue, thread, Running) && !HasNews(s, thread, bells)
    case DoTakeNews(thread, _) => thread < |s.queue.states|
    case DoRing(_) => true
    case DoExpire(_) => true
    case DoPreempt => true
    case DoChoose => true
  }

  function method Step(s: Scheduler, operation: Operation): (r: Scheduler)
    requires Sound(s)
    ensures Sound(r)
  {
    if !Accepts(s, operation) then s else
    match operation
    case DoAdmit(thread) =>
      TakeNews(s, thread, Everyone(|s.latched|)).(queue := Admit(s.queue, thread))
    case DoExit(_) => s.(queue := Leave(s.queue, Absent))
    case DoWake(thread) => Rouse(s.(woken := s.woken + {thread}), thread)
    case DoUnblock(thread) => Rouse(s, thread)
    case DoBlock(thread, bells, deadline) => Block(s, thread, bells, deadline)
    case DoTakeNews(thread, bells) => TakeNews(s, thread, bells)
    case DoRing(bells) => Ring(s, bells, |s.latched|)
    case DoExpire(now) => Expire(s, now, Everyone(|s.deadlines|))
    case DoPreempt => s.(queue := Preempt(s.queue))
    case DoChoose => s.(queue := Choose(s.queue))
  }

  // Helpers.

  predicate OnlyReadies(q: Queue, r: Queue) {
    && Follows(q, r) && r.running == q.running
    && forall thread: nat :: thread < |q.states| ==>
         r.states[thread] == q.states[thread] || (q.states[thread] == Blocked && r.states[thread] == Ready)
  }

  function method Everyone(count: nat): (numbers: set<nat>)
    ensures forall number: nat :: number in numbers <==> number < count
  {
    if count == 0 then {} else Everyone(count - 1) + {count - 1}
  }

  // Puts `thread` into the sets of `bells`, or takes it out.
  function method Mark(sets: seq<set<nat>>, bells: set<nat>, thread: nat, present: bool): (r: seq<set<nat>>)
    ensures |r| == |sets|
    ensures forall bell: nat :: bell < |sets| ==> r[bell] ==
      if bell !in bells then sets[bell] else if present then sets[bell] + {thread} else sets[bell] - {thread}
  {
    if sets == [] then [] else
      var bell := |sets| - 1;
      Mark(sets[..bell], bells, thread, present) +
      [if bell !in bells then sets[bell] else if present then sets[bell] + {thread} else sets[bell] - {thread}]
  }
}
