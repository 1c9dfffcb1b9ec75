// The model of src/run_queue.rs, field for field, for any number of threads.

module RunQueue {
  datatype Option = None | Some(value: nat)
  datatype State = Absent | Ready | Running | Blocked
  datatype Queue = Queue(states: seq<State>, ring: seq<nat>, head: nat, length: nat, running: Option)

  // The operations.

  function method Repeat<T>(item: T, count: nat): (items: seq<T>)
    ensures |items| == count && forall i :: 0 <= i < count ==> items[i] == item
  {
    if count == 0 then [] else Repeat(item, count - 1) + [item]
  }

  function method New(threads: nat): (q: Queue)
    requires threads > 0
    ensures Valid(q) && |q.states| == threads
  {
    Queue(Repeat(Absent, threads), Repeat(0, threads), 0, 0, None)
  }

  predicate method Is(q: Queue, thread: nat, state: State) {
    thread < |q.states| && q.states[thread] == state
  }

  function method Admit(q: Queue, thread: nat): (r: Queue)
    requires Valid(q)
    ensures Follows(q, r) && r.running == q.running
    ensures r.states == if Is(q, thread, Absent) then q.states[thread := Ready] else q.states
  {
    if Is(q, thread, Absent) then EnqueueAppends(q, thread, q.running); Enqueue(q, thread) else q
  }

  function method Unblock(q: Queue, thread: nat): (r: Queue)
    requires Valid(q)
    ensures Follows(q, r) && r.running == q.running
    ensures r.states == if Is(q, thread, Blocked) then q.states[thread := Ready] else q.states
  {
    if Is(q, thread, Blocked) then EnqueueAppends(q, thread, q.running); Enqueue(q, thread) else q
  }

  function method Preempt(q: Queue): (r: Queue)
    requires Valid(q)
    ensures Follows(q, r) && r.running == None
    ensures r.states == if q.running.Some? then q.states[q.running.value := Ready] else q.states
  {
    if q.running.None? then q else
      EnqueueAppends(q, q.running.value, None);
      Enqueue(q.(running := None), q.running.value)
  }

  // Both `block` and `remove`.
  function method Leave(q: Queue, state: State): (r: Queue)
    requires Valid(q) && (state == Blocked || state == Absent)
    ensures Follows(q, r) && r.running == None
    ensures r.states == if q.running.Some? then q.states[q.running.value := state] else q.states
  {
    if q.running.None? then q else
      var r := q.(states := q.states[q.running.value := state], running := None);
      assert Order(r) == Order(q) by { reveal Order(); }
      assert forall other: nat, was :: Some(other) != q.running ==> Is(r, other, was) == Is(q, other, was);
      r
  }

  function method Choose(q: Queue): (r: Queue)
    requires Valid(q)
    ensures Valid(r)
    ensures !CanChoose(q) ==> r == q
    ensures CanChoose(q) ==> r.running == Some(Order(q)[0]) && Order(r) == Order(q)[1..]
    ensures CanChoose(q) ==> Is(q, Order(q)[0], Ready) && r.states == q.states[Order(q)[0] := Running]
  {
    if CanChoose(q) then DequeueTakesTheFirst(q); Dequeue(q) else q
  }

  predicate method CanChoose(q: Queue) {
    q.running.None? && q.length > 0
  }

  function method Enqueue(q: Queue, thread: nat): Queue
    requires Shaped(q) && thread < |q.states|
  {
    q.(ring := q.ring[Wrap(q.head + q.length, |q.ring|) := thread],
       length := q.length + 1,
       states := q.states[thread := Ready])
  }

  function method Dequeue(q: Queue): Queue
    requires Valid(q) && q.length > 0
  {
    var thread := q.ring[q.head];
    assert thread == Order(q)[0] && thread in Order(q) && Is(q, thread, Ready);
    q.(head := Wrap(q.head + 1, |q.ring|),
       length := q.length - 1,
       states := q.states[thread := Running],
       running := Some(thread))
  }

  // Opaque, so that the solver meets a division only here.
  function method {:opaque} Wrap(index: nat, size: nat): (slot: nat)
    requires index < 2 * size
    ensures slot == if index < size then index else index - size
  {
    Remainder(index, size);
    index % size
  }

  // The invariant.

  predicate Shaped(q: Queue) {
    |q.ring| == |q.states| && q.head < |q.ring| && q.length <= |q.ring|
  }

  // The queued threads, from the head on.
  function {:opaque} Order(q: Queue): (order: seq<nat>)
    requires Shaped(q)
    ensures |order| == q.length
    ensures q.length > 0 ==> order[0] == q.ring[q.head]
  {
    Window(q.ring, q.head, q.length)
  }

  predicate Distinct(threads: seq<nat>) {
    forall i, j :: 0 <= i < j < |threads| ==> threads[i] != threads[j]
  }

  predicate Valid(q: Queue) {
    && Shaped(q)
    && Distinct(Order(q))
    && (forall thread: nat :: thread in Order(q) <==> Is(q, thread, Ready))
    && (forall thread: nat :: Is(q, thread, Running) <==> q.running == Some(thread))
    && (q.running.Some? ==> Is(q, q.running.value, Running))
  }

  // Threads may have joined at the tail, and none has left the ring or moved in it.
  predicate Follows(q: Queue, r: Queue) {
    Valid(q) && Valid(r) && |r.states| == |q.states| && Order(q) <= Order(r)
  }

  // The lemmas.

  function Window(ring: seq<nat>, head: nat, length: nat): (items: seq<nat>)
    requires head < |ring| && length <= |ring|
    ensures |items| == length
    ensures forall i {:trigger items[i]} :: 0 <= i < length ==> items[i] == ring[Wrap(head + i, |ring|)]
  {
    if length == 0 then [] else Window(ring, head, length - 1) + [ring[Wrap(head + length - 1, |ring|)]]
  }

  lemma Remainder(index: nat, size: nat)
    requires index < 2 * size
    ensures index % size == if index < size then index else index - size
  {
    var quotient := index / size;
    assert index == quotient * size + index % size;
    if quotient >= 2 {
      Product(quotient - 2, size);
    } else if quotient < 0 {
      Product(-quotient - 1, size);
    }
    assert quotient == 0 || quotient == 1;
  }

  lemma Product(a: nat, b: nat)
    ensures a * b >= 0
  {
  }

  function Below(bound: nat): (numbers: set<nat>)
    ensures forall number: nat :: number in numbers <==> number < bound
    ensures |numbers| == bound
  {
    if bound == 0 then {} else Below(bound - 1) + {bound - 1}
  }

  lemma Pigeonhole(threads: seq<nat>, holes: set<nat>)
    requires Distinct(threads) && forall i :: 0 <= i < |threads| ==> threads[i] in holes
    ensures |threads| <= |holes|
  {
    if threads != [] {
      Pigeonhole(threads[1..], holes - {threads[0]});
    }
  }

  lemma EnqueueAppends(q: Queue, thread: nat, running: Option)
    requires Valid(q) && thread < |q.states| && !Is(q, thread, Ready)
    requires running == if q.running == Some(thread) then None else q.running
    ensures Follows(q, Enqueue(q.(running := running), thread))
  {
    assert forall i :: 0 <= i < q.length ==> Order(q)[i] in Order(q);
    Pigeonhole(Order(q), Below(|q.states|) - {thread});
    var r := Enqueue(q.(running := running), thread);
    assert Order(r) == Order(q) + [thread] by { reveal Order(); }
    assert forall other: nat, state :: other != thread ==> Is(r, other, state) == Is(q, other, state);
  }

  lemma DequeueTakesTheFirst(q: Queue)
    requires Valid(q) && CanChoose(q)
    ensures Valid(Dequeue(q)) && Order(Dequeue(q)) == Order(q)[1..] && Is(q, Order(q)[0], Ready)
  {
    var r, first := Dequeue(q), Order(q)[0];
    assert first in Order(q) && Is(q, first, Ready);
    assert Order(r) == Order(q)[1..] by { reveal Order(); }
    assert Order(q) == [first] + Order(r);
    assert forall other: nat, state :: other != first ==> Is(r, other, state) == Is(q, other, state);
  }
}
