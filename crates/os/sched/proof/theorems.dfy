// What is proved of the scheduler. docs/scheduler.md gives each theorem in words.

include "scheduler.dfy"

module Theorems {
  import opened RunQueue
  import opened Scheduling

  // `Start` is sound, and so by this is every state that any sequence of operations reaches.
  function Run(s: Scheduler, operations: seq<Operation>): (r: Scheduler)
    requires Sound(s)
    ensures Sound(r)
    decreases operations
  {
    if operations == [] then s else Run(Step(s, operations[0]), operations[1..])
  }

  // The threads that get the CPU in the course of `operations`, in order.
  function Turns(s: Scheduler, operations: seq<Operation>): seq<nat>
    requires Sound(s)
    decreases operations
  {
    if operations == [] then [] else
      var r := Step(s, operations[0]);
      var begins := r.queue.running.Some? && r.queue.running != s.queue.running;
      (if begins then [r.queue.running.value] else []) + Turns(r, operations[1..])
  }

  lemma NoThreadIsQueuedTwice(threads: nat, bells: nat, operations: seq<Operation>)
    requires threads > 0
    ensures var q := Run(Start(threads, bells), operations).queue;
      q.length <= |q.ring| && Distinct(Window(q.ring, q.head, q.length))
  {
    reveal Order();
  }

  lemma NoThreadIsLost(s: Scheduler, operations: seq<Operation>, thread: nat)
    requires Sound(s) && thread < |s.queue.states| && !Is(s.queue, thread, Absent)
    requires DoExit(thread) !in operations
    ensures var q := Run(s, operations).queue;
      thread in Order(q) || q.running == Some(thread) || Is(q, thread, Blocked)
    decreases operations
  {
    if operations != [] {
      OneStep(s, operations[0]);
      NoThreadIsLost(Step(s, operations[0]), operations[1..], thread);
    } else {
      assert Is(s.queue, thread, Ready) || Is(s.queue, thread, Running) || Is(s.queue, thread, Blocked);
    }
  }

  lemma NoThreadRunsWhileBlocked(s: Scheduler, operation: Operation, thread: nat)
    requires Sound(s) && Is(s.queue, thread, Blocked)
    ensures s.queue.running != Some(thread) && thread !in Order(s.queue)
    ensures Step(s, operation).queue.running != Some(thread)
  {
    OneStep(s, operation);
  }

  // Within as many turns as there are ready threads, and before any other thread has had two.
  lemma EveryReadyThreadRunsWithinOneRound(s: Scheduler, operations: seq<Operation>, thread: nat)
    requires Sound(s) && Is(s.queue, thread, Ready)
    ensures var turns := Turns(s, operations);
      if |turns| < s.queue.length then Distinct(turns)
      else thread in turns[..s.queue.length] && Distinct(turns[..s.queue.length])
  {
    TurnsFollowTheRing(s, operations);
    if |Turns(s, operations)| >= s.queue.length {
      assert Turns(s, operations)[..s.queue.length] == Order(s.queue);
    }
  }

  lemma AFreeCpuIsGivenToAReadyThread(s: Scheduler, thread: nat)
    requires Sound(s) && Is(s.queue, thread, Ready) && s.queue.running.None?
    ensures |Turns(s, [DoChoose])| == 1
  {
    assert thread in Order(s.queue);
  }

  lemma NoWakeOrRingIsMissed(s: Scheduler, operations: seq<Operation>, thread: nat)
    requires Sound(s)
    ensures var r := Run(s, operations);
      Is(r.queue, thread, Blocked) ==> !HasNews(r, thread, r.awaited[thread])
  {
  }

  lemma AWakeIsNews(s: Scheduler, thread: nat)
    requires Sound(s) && Accepts(s, DoWake(thread))
    ensures HasNews(Step(s, DoWake(thread)), thread, {})
  {
  }

  lemma ARingIsNewsToEveryThread(s: Scheduler, bells: set<nat>, bell: nat, thread: nat)
    requires Sound(s) && bell in bells && bell < |s.latched| && thread < |s.queue.states|
    ensures bell in News(Step(s, DoRing(bells)), thread, {bell})
  {
  }

  lemma NoThreadSleepsPastItsDeadline(s: Scheduler, now: nat, thread: nat)
    requires Sound(s) && thread < |s.deadlines|
    requires s.deadlines[thread].Some? && s.deadlines[thread].value <= now
    ensures Is(Step(s, DoExpire(now)).queue, thread, Ready)
  {
  }

  lemma OnlyBellsThatWereAskedForAreReturned(s: Scheduler, thread: nat, bells: set<nat>)
    ensures News(s, thread, bells) <= bells
  {
  }

  // The lemmas behind them.

  lemma OneStep(s: Scheduler, operation: Operation)
    requires Sound(s)
    ensures var q, r := s.queue, Step(s, operation).queue;
      && |r.states| == |q.states|
      && (forall thread: nat :: thread < |q.states| && r.states[thread] == Absent ==>
            q.states[thread] == Absent || operation == DoExit(thread))
      && if operation == DoChoose && CanChoose(q)
         then r.running == Some(Order(q)[0]) && Order(r) == Order(q)[1..]
         else Order(q) <= Order(r) && (r.running == q.running || r.running == None)
  {
  }

  lemma TurnsFollowTheRing(s: Scheduler, operations: seq<Operation>)
    requires Sound(s)
    ensures forall i :: 0 <= i < |Turns(s, operations)| && i < s.queue.length ==>
      Turns(s, operations)[i] == Order(s.queue)[i]
    decreases operations
  {
    if operations != [] {
      OneStep(s, operations[0]);
      TurnsFollowTheRing(Step(s, operations[0]), operations[1..]);
    }
  }
}
