//! Colours a graph with as few colours as there can be, by branch and bound in DSATUR's order.

/// A set of vertices, or of colours, is one word.
pub const MAX_VERTICES: usize = Set::BITS as usize;

type Set = u128;

fn members(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        first
    })
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Graph {
    neighbours: Vec<Set>,
}

#[derive(Clone, Debug)]
pub struct Colouring {
    /// That of each vertex, counted from zero with none left out.
    pub colours: Vec<usize>,
    pub count: usize,
    /// The search ended by itself, so no colouring has fewer.
    pub is_minimum: bool,
    pub steps: u64,
}

impl Graph {
    pub fn new(vertices: usize) -> Self {
        assert!(vertices <= MAX_VERTICES);
        Self { neighbours: vec![0; vertices] }
    }

    /// A vertex is never joined to itself.
    pub fn join(&mut self, first: usize, second: usize) {
        if first != second {
            self.neighbours[first] |= 1 << second;
            self.neighbours[second] |= 1 << first;
        }
    }

    pub fn neighbours(&self, vertex: usize) -> impl Iterator<Item = usize> {
        members(self.neighbours[vertex])
    }

    /// The best colouring found in `max_steps`. The first is always finished.
    pub fn colour(&self, max_steps: u64) -> Colouring {
        let vertices = self.neighbours.len();
        let clique =
            (0..vertices).map(|it| self.clique_around(it)).max_by_key(|it| it.count_ones());
        let clique = clique.unwrap_or(0);
        let mut search = Search {
            neighbours: &self.neighbours,
            colours: vec![0; vertices],
            barred: vec![0; vertices],
            least: clique.count_ones() as usize,
            max_steps,
            best: Colouring { colours: Vec::new(), count: usize::MAX, is_minimum: true, steps: 0 },
        };
        // Any colouring can be renumbered to give a clique these colours.
        let left = (0..vertices).fold(0, |set, vertex| set | 1 << vertex) & !clique;
        for (colour, vertex) in members(clique).enumerate() {
            search.paint(vertex, colour, left);
        }
        search.extend(left, search.least);
        search.best
    }

    /// A clique that holds `vertex` and cannot be added to.
    fn clique_around(&self, vertex: usize) -> Set {
        let (mut clique, mut candidates) = (1 << vertex, self.neighbours[vertex]);
        while let Some(next) =
            members(candidates).max_by_key(|&it| (self.neighbours[it] & candidates).count_ones())
        {
            clique |= 1 << next;
            candidates &= self.neighbours[next];
        }
        clique
    }
}

struct Search<'a> {
    neighbours: &'a [Set],
    colours: Vec<usize>,
    /// The colours of each unpainted vertex's neighbours.
    barred: Vec<Set>,
    /// No colouring can have fewer colours.
    least: usize,
    max_steps: u64,
    best: Colouring,
}

impl Search<'_> {
    /// Gives those of `left` that this newly bars from `colour`.
    fn paint(&mut self, vertex: usize, colour: usize, left: Set) -> Set {
        self.colours[vertex] = colour;
        let mut newly = 0;
        for other in members(self.neighbours[vertex] & left) {
            newly |= Set::from(self.barred[other] & 1 << colour == 0) << other;
            self.barred[other] |= 1 << colour;
        }
        newly
    }

    /// Tries each way to paint the vertices that are `left`, when `used` colours are in use.
    fn extend(&mut self, left: Set, used: usize) {
        self.best.steps += 1;
        let urgency =
            |&it: &usize| (self.barred[it].count_ones(), (self.neighbours[it] & left).count_ones());
        let Some(vertex) = members(left).max_by_key(urgency) else {
            self.best.colours.clone_from(&self.colours);
            self.best.count = used;
            return;
        };
        let left = left & !(1 << vertex);
        for colour in 0..=used {
            let used = used.max(colour + 1);
            if used >= self.best.count || self.best.count == self.least {
                return;
            }
            if self.barred[vertex] & 1 << colour != 0 {
                continue;
            }
            if self.best.steps >= self.max_steps && self.best.count != usize::MAX {
                self.best.is_minimum = false;
                return;
            }
            let newly = self.paint(vertex, colour, left);
            self.extend(left, used);
            members(newly).for_each(|other| self.barred[other] &= !(1 << colour));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(vertices: usize, density: f64, dice: &mut fastrand::Rng) -> Graph {
        let mut graph = Graph::new(vertices);
        let pairs = (0..vertices).flat_map(|first| (0..first).map(move |second| (first, second)));
        pairs
            .filter(|_| dice.f64() < density)
            .for_each(|(first, second)| graph.join(first, second));
        graph
    }

    /// The fewest independent sets that cover the graph, from every subset of every subset.
    fn brute_force(graph: &Graph) -> usize {
        let sets = 1usize << graph.neighbours.len();
        let is_independent = |set: Set| members(set).all(|it| graph.neighbours[it] & set == 0);
        let independent: Vec<_> = (0..sets).map(|set| is_independent(set as Set)).collect();
        let mut fewest = vec![0; sets];
        for set in 1..sets {
            let parts = std::iter::successors(Some(set), |part| {
                Some((part - 1) & set).filter(|&it| it != 0)
            });
            fewest[set] = parts
                .filter(|&part| independent[part])
                .map(|part| fewest[set ^ part] + 1)
                .min()
                .unwrap();
        }
        fewest[sets - 1]
    }

    #[track_caller]
    fn assert_proper(graph: &Graph, colouring: &Colouring) {
        for (vertex, &colour) in colouring.colours.iter().enumerate() {
            assert!(colour < colouring.count);
            assert!(
                graph.neighbours(vertex).all(|it| colouring.colours[it] != colour),
                "{graph:?}"
            );
        }
        assert_eq!(colouring.colours.len(), graph.neighbours.len());
    }

    #[test]
    fn it_matches_brute_force_on_random_graphs() {
        let (mut dice, mut beat_greedy) = (fastrand::Rng::with_seed(6), 0);
        for round in 0..3000 {
            let graph = random(round % 13, 0.1 + 0.8 * dice.f64(), &mut dice);
            let colouring = graph.colour(u64::MAX);
            assert_proper(&graph, &colouring);
            assert!(colouring.is_minimum);
            assert_eq!(colouring.count, brute_force(&graph), "{graph:?}");
            beat_greedy += usize::from(colouring.count < graph.colour(0).count);
        }
        assert!(beat_greedy > 0, "no graph needed the search");
    }

    #[test]
    fn mycielskis_graphs_need_one_more_colour_each_though_they_have_no_triangle() {
        let mut graph = Graph::new(2);
        graph.join(0, 1);
        for expected in 3..=6 {
            let (old, size) = (graph.clone(), graph.neighbours.len());
            graph = Graph::new(2 * size + 1);
            for vertex in 0..size {
                graph.join(size + vertex, 2 * size);
                for other in old.neighbours(vertex) {
                    graph.join(vertex, other);
                    graph.join(size + vertex, other);
                }
            }
            let colouring = graph.colour(u64::MAX);
            assert_proper(&graph, &colouring);
            assert_eq!((colouring.count, colouring.is_minimum), (expected, true));
        }
    }

    #[test]
    fn a_search_that_is_cut_short_is_still_proper_and_says_so() {
        let mut dice = fastrand::Rng::with_seed(1);
        let graph = random(MAX_VERTICES, 0.5, &mut dice);
        let colouring = graph.colour(1000);
        assert_proper(&graph, &colouring);
        assert!(!colouring.is_minimum && colouring.steps <= 1000);
        assert_eq!(random(MAX_VERTICES, 1.0, &mut dice).colour(0).count, MAX_VERTICES);
    }
}
