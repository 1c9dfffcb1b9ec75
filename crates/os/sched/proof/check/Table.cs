// Runs the compiled model, and prints every state that it reaches within a bound:
// `table THREADS BELLS DEADLINES WAKES`. Nothing here says what an operation does.
//
// The first line lists the operations, as `NAME THREAD BELLS TIME;`. Each further line is a state,
// beginning with the initial one: its fields, `|`, and for each operation `NEXT_STATE:ANSWER`.

using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Numerics;
using _0_RunQueue_Compile;
using _3_Scheduling_Compile;
using Model = _3_Scheduling_Compile.__default;
using Numbers = Dafny.Set<System.Numerics.BigInteger>;

static class Table {
    static readonly List<Operation> operations = new List<Operation>();
    static readonly TextWriter output = new StreamWriter(Console.OpenStandardOutput());

    static void Main(string[] arguments) {
        int[] bound = arguments.Select(int.Parse).ToArray();
        ListOperations(bound[0], bound[1], bound[2], bound[3] != 0);
        var states = new List<Scheduler> { Model.Start(bound[0], bound[1]) };
        var indices = new Dictionary<string, int> { { Fields(states[0]), 0 } };
        for (int index = 0; index < states.Count; index++) {
            Scheduler state = states[index];
            output.Write("\n" + Fields(state) + "|");
            foreach (Operation operation in operations) {
                Scheduler next = Model.Step(state, operation);
                int found = index;
                if (!ReferenceEquals(next, state)) {
                    string fields = Fields(next);
                    if (!indices.TryGetValue(fields, out found)) {
                        indices[fields] = found = states.Count;
                        states.Add(next);
                    }
                }
                output.Write(found + ":" + Answer(state, operation, next) + " ");
            }
        }
        output.Flush();
    }

    static void ListOperations(int threads, int bells, int deadlines, bool wakes) {
        Add(Operation.create_DoPreempt(), "preempt");
        Add(Operation.create_DoChoose(), "choose");
        // One id is out of range.
        for (int thread = 0; thread <= threads; thread++) {
            Add(Operation.create_DoAdmit(thread), "admit", thread);
            Add(Operation.create_DoExit(thread), "exit", thread);
            if (wakes) Add(Operation.create_DoWake(thread), "wake", thread);
        }
        for (int thread = 0; thread < threads; thread++) {
            Add(Operation.create_DoUnblock(thread), "unblock", thread);
            for (int bits = 0; bits < 1 << bells; bits++) {
                if (wakes || bits > 0) {
                    Add(Operation.create_DoTakeNews(thread, Set(bits)), "take_news", thread, bits);
                }
                for (int choice = 0; choice <= deadlines; choice++) {
                    // No two threads share a deadline, as the heap breaks ties in its own way.
                    int time = choice == 0 ? 0 : (choice - 1) * threads + thread + 1;
                    Option deadline = time == 0 ? Option.create_None() : Option.create_Some(time);
                    Add(Operation.create_DoBlock(thread, Set(bits), deadline), "block", thread, bits, time);
                }
            }
        }
        for (int bits = 1; bits < 1 << bells; bits++) Add(Operation.create_DoRing(Set(bits)), "ring", 0, bits);
        for (int now = 1; now <= deadlines * threads; now++) Add(Operation.create_DoExpire(now), "expire", 0, 0, now);
    }

    static void Add(Operation operation, string name, int thread = 0, int bits = 0, int time = 0) {
        operations.Add(operation);
        output.Write($"{name} {thread} {bits} {time};");
    }

    // 0 for a refusal, and otherwise one more than what is returned.
    static int Answer(Scheduler state, Operation operation, Scheduler next) {
        if (!Model.Accepts(state, operation)) return 0;
        if (operation.is_DoChoose) return 1 + Number(next.dtor_queue.dtor_running);
        if (operation.is_DoTakeNews) return 1 + Bits(Model.News(state, operation.dtor_thread, operation.dtor_bells));
        return 1;
    }

    // In the order of the `fields` functions in this folder's Rust.
    static string Fields(Scheduler state) {
        Queue queue = state.dtor_queue;
        var fields = new List<int>(32);
        foreach (State it in queue.dtor_states.Elements) {
            fields.Add(it.is_Absent ? 0 : it.is_Ready ? 1 : it.is_Running ? 2 : 3);
        }
        foreach (BigInteger thread in queue.dtor_ring.Elements) fields.Add((int)thread);
        fields.Add((int)queue.dtor_head);
        fields.Add((int)queue.dtor_length);
        fields.Add(Number(queue.dtor_running));
        foreach (Option deadline in state.dtor_deadlines.Elements) fields.Add(Number(deadline));
        foreach (var sets in new[] { state.dtor_latched, state.dtor_listeners, state.dtor_awaited }) {
            foreach (Numbers set in sets.Elements) fields.Add(Bits(set));
        }
        fields.Add(Bits(state.dtor_woken));
        // A character for each field keeps the table small.
        return new string(fields.ConvertAll(field => (char)('0' + field)).ToArray());
    }

    static int Number(Option option) => option.is_None ? 0 : 1 + (int)option.dtor_value;

    static int Bits(Numbers set) {
        int bits = 0;
        foreach (BigInteger member in set.Elements) bits |= 1 << (int)member;
        return bits;
    }

    static Numbers Set(int bits) =>
        Numbers.FromElements(Enumerable.Range(0, 31).Where(bit => (bits >> bit & 1) != 0).Select(bit => (BigInteger)bit).ToArray());
}
