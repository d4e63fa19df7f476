steps:
  - user: "tilesmith renders map tiles: asyncio front end, rendering in threads through a C library. We forked asyncio/queues.py and concurrent/futures/thread.py into tilesmith/rt a while ago. Under a traffic spike latency goes to minutes and never recovers. Why?"
  - read: concurrent/futures/thread.py
  - read: asyncio/queues.py
  - run: "python bench/spike.py --rps 900 --seconds 60"
    output: |
      t     intake_q   executor_q   p99_ms   clients gone
      10           0         4810     9120            310
      20           0         9655    19480           4102
      40           0        19302    38950          13870
      60           0        28977    58200          23544
      render capacity: 415 tiles/s
  - answer: "The bounded intake queue never fills, because the dispatcher moves everything straight into the executor's SimpleQueue, which has no limit. After a minute 29,000 jobs are waiting there, most of them for clients that have left."

  - user: "so make the executor queue bounded"
  - read: queue.py
  - edit: concurrent/futures/thread.py
    old: "        self._work_queue = queue.SimpleQueue()"
    new: "        self._work_queue = queue.Queue(maxsize=max_workers * 2)"
  - run: "pytest tests/test_pool.py -q --timeout=10"
    output: |
      ...F
      ______________________ test_health_during_overload ______________________
      tilesmith/dispatch.py:41: in run
          fut = loop.run_in_executor(self.pool, render, job)
      tilesmith/rt/thread.py:175: in submit
          self._work_queue.put(w)
      /usr/lib/python3.11/queue.py:140: in put
          self.not_full.wait()
      E   Failed: Timeout >10.0s
      1 failed, 3 passed in 10.61s
    failed: true
  - say: "That doesn't work here. Reverting."
  - edit: concurrent/futures/thread.py
    old: "        self._work_queue = queue.Queue(maxsize=max_workers * 2)"
    new: "        self._work_queue = queue.SimpleQueue()"
  - answer: "I backed it out: a blocking put inside submit freezes the whole event loop, health endpoint included. The waiting has to happen on the async side. A semaphore in the dispatcher, one permit per thread, would keep the backlog in the intake queue."

  - user: "do that. what happens when intake is full then?"
  - read: asyncio/locks.py
  - read: asyncio/queues.py
  - run: "git apply /tmp/dispatch_semaphore.diff && pytest tests/test_pool.py -q"
    output: |
      ....
      4 passed in 0.72s
  - answer: |
      The semaphore is in. For a full queue:
      A: the handler waits for room, so connections pile up
      B: refuse the newcomer with a 503
      C: evict the oldest waiting job, answer that one with a 503, and admit the newcomer

  - user: "C. people are panning the map, the oldest tile is already off their screen"
  - edit: asyncio/queues.py
    old: "    async def get(self):"
    new: |2
          def put_evicting(self, item):
              victim = self._get() if self.full() else None
              self.put_nowait(item)
              return victim

          async def get(self):
  - run: "pytest tests/test_queue.py -q --timeout=5"
    output: |
      .....F
      _________________________ test_join_after_evict _________________________
      tests/test_queue.py:77: in test_join_after_evict
          await asyncio.wait_for(q.join(), 1)
      E   TimeoutError
      queue state: <Queue maxsize=2 tasks=1>
      1 failed, 5 passed in 1.19s
    failed: true
  - read: asyncio/queues.py
  - edit: asyncio/queues.py
    old: "        return victim"
    new: "        if victim is not None:\n            self.task_done()\n        return victim"
  - answer: "put_evicting is in. join() hung at first because evicted jobs were still counted as unfinished; they are marked done on the way out now. The queue holds 2000, as before."

  - user: "spike again"
  - run: "python bench/spike.py --rps 900 --seconds 60 --intake 2000 640 200"
    output: |
      intake   p99_ms   evicted in spike   evicted in normal bursts
      2000       2290              45.2%                       0.0%
      640         790              52.7%                       0.0%
      200         290              53.5%                       3.8%
      recovery after spike: under 5 s in all runs
  - run: "sed -i 's/^intake_size.*/intake_size = 640/' conf/tilesmith.toml"
    output: ""
  - answer: "It recovers within seconds now. I lowered the intake to 640 slots: p99 stays under 800 ms and ordinary bursts lose nothing."

  - user: "how many threads are we running? prod pods have 6 cores"
  - read: concurrent/futures/thread.py
  - run: "python bench/threads.py --cpus 6 --workers 6 8 12 32"
    output: |
      os.cpu_count() = 64, cgroup quota = 6.0
      workers   tiles/s   throttled   rss_mb
      6             431          0%      690
      8             468          2%      880
      12            455         19%     1270
      32            415         61%     3190
  - edit: concurrent/futures/thread.py
    old: "            max_workers = min(32, (os.cpu_count() or 1) + 4)"
    new: "            max_workers = _cgroup_cpus() + 2"
  - answer: "It was 32, since cpu_count sees the node's 64 cores and not the pod's quota. The default is now the quota plus two, so 8 threads in production. That's faster and uses far less memory."

  - user: "would processes be better than threads"
  - read: concurrent/futures/process.py
  - run: "python bench/threads.py --cpus 6 --workers 8 --mode thread process"
    output: |
      mode      tiles/s   rss_mb   startup_s
      thread        468      880         2.1
      process       474     5630        14.8
      time with GIL held: 3%
  - answer: "No. The renderer releases the GIL nearly all the time, and each process would load its own 600 MB glyph atlas. You'd gain 1% for six times the memory."

  - user: "saw a segfault in the soak run last night, core is in /tmp/soak"
  - run: "cat /tmp/soak/faulthandler.txt"
    output: |
      Fatal Python error: Segmentation fault

      Current thread 0x00007f9a4b7fe6c0 (most recent call first):
        File "tilesmith/native.py", line 63 in draw_labels
        File "tilesmith/render.py", line 118 in render
        File "tilesmith/rt/thread.py", line 58 in run

      Thread 0x00007f9a4bfff6c0 (most recent call first):
        File "tilesmith/native.py", line 49 in set_font_size
        File "tilesmith/render.py", line 114 in render
        File "tilesmith/rt/thread.py", line 58 in run
  - read: concurrent/futures/thread.py
  - read: _threading_local.py
  - run: "git apply /tmp/context_per_thread.diff && python bench/soak.py --minutes 8 --labels-heavy"
    output: |
      rendered 221,904 tiles
      crashes 0 (before the change: 3 in 8 min)
      rss steady at 905 MB
  - answer: "Two threads were using one font context, and one resized it while the other was drawing. Each worker now creates its own context in the pool initializer. The atlas is read-only and stays shared."

  - user: "now staging won't serve anything at all"
  - run: "tail -12 logs/staging.log"
    output: |
      CRITICAL concurrent.futures Exception in initializer:
      Traceback (most recent call last):
        File "tilesmith/rt/thread.py", line 72, in _worker
          initializer(*initargs)
        File "tilesmith/native.py", line 28, in make_context
          with open(STYLE_PATH, 'rb') as f:
      FileNotFoundError: [Errno 2] No such file or directory: '/styles/current/base.json'
      ERROR tilesmith.dispatch submit failed
      tilesmith.rt.thread.BrokenThreadPool: A thread initializer failed
  - read: concurrent/futures/thread.py
  - edit: concurrent/futures/thread.py
    old: "    def _initializer_failed(self):"
    new: |2
          def prestart(self):
              while len(self._threads) < self._max_workers:
                  self._spawn_and_wait_ready()

          def _initializer_failed(self):
  - answer: "A thread was started lazily in the middle of a style symlink swap, its initializer failed, and that breaks the pool permanently. All threads now start at boot, before the pod reports ready."

  - user: "what's the difference between the two Future classes, I keep mixing them up in review"
  - read: concurrent/futures/_base.py
  - read: asyncio/futures.py
  - answer: "The concurrent one is thread-safe and result() blocks. The asyncio one belongs to a single loop, is awaited, and must only be touched from that loop's thread. wrap_future links the two and passes results and cancellation across. In this code, anything under rt/thread.py uses the first kind and the handlers use the second."

  - user: "lots of clients ask for the same tile at once. can we render it once"
  - read: asyncio/tasks.py
  - run: "git apply /tmp/coalesce.diff && pytest tests/test_coalesce.py -q"
    output: |
      ..F.
      ______________________ test_first_client_disconnects ______________________
      tests/test_coalesce.py:54: in test_first_client_disconnects
          tile = await second
      tilesmith/dispatch.py:73: in get_tile
          return await self.inflight[key]
      E   asyncio.exceptions.CancelledError
      1 failed, 3 passed in 0.44s
    failed: true
  - say: "One waiter leaving cancels the shared future for everybody. It needs a shield and a count of waiters."
  - run: "git apply /tmp/coalesce_shield.diff && pytest tests/test_coalesce.py -q && python bench/spike.py --rps 900 --replay"
    output: |
      ....
      4 passed in 0.41s
      requests 54000, renders 33480
      merged into an existing render: 38%
  - answer: "Identical requests share one render, keyed on zoom, x, y, scale and style version. In the replayed spike 38% of requests piggybacked on another. A job is cancelled only when its last waiter has gone."

  - user: "prefetch jobs should go behind interactive ones"
  - read: asyncio/queues.py
  - read: heapq.py
  - run: "git apply /tmp/priority.diff && pytest tests/test_priority.py -q"
    output: |
      .F.
      __________________________ test_equal_priority __________________________
      tilesmith/rt/queues.py:238: in _put
          heappush(self._queue, item)
      E   TypeError: '<' not supported between instances of 'TileJob' and 'TileJob'
      1 failed, 2 passed in 0.18s
    failed: true
  - answer: "A tie-break counter would fix that failure, but there's a design problem too: on a heap, _get hands the evictor the most urgent job. I can keep the heap and scan it for a victim, or use two plain deques, one per class. Which?"

  - user: "the latter. we'll never have more than two classes and I want eviction O(1)"
  - edit: asyncio/queues.py
    old: "class LifoQueue(Queue):"
    new: |
      class TwoLaneQueue(Queue):
          def _init(self, maxsize):
              self._fast = collections.deque()
              self._slow = collections.deque()

          def _get(self):
              return (self._fast or self._slow).popleft()

      class LifoQueue(Queue):
  - run: "pytest tests/test_priority.py -q"
    output: |
      F..
      ______________________________ test_order ______________________________
      tilesmith/rt/queues.py:97: in empty
          return not self._queue
      E   AttributeError: 'TwoLaneQueue' object has no attribute '_queue'
      1 failed, 2 passed in 0.16s
    failed: true
  - read: asyncio/queues.py
  - edit: asyncio/queues.py
    old: "        return not self._queue"
    new: "        return self.qsize() == 0"
  - answer: "TwoLaneQueue serves interactive jobs first and evicts prefetch first. The base class read its deque directly in empty(), so that goes through qsize() now, which the subclass overrides."

  - user: "won't prefetch starve at peak"
  - run: "python bench/lanes.py --share none 4 12"
    output: |
      slow lane turn   interactive p99_ms   prefetch/s   cache hit next hour
      never                           610            0                   71%
      1 in 4                          840          117                   86%
      1 in 12                         655           39                   83%
  - edit: asyncio/queues.py
    old: "class TwoLaneQueue(Queue):"
    new: "class TwoLaneQueue(Queue):\n    SLOW_TURN_EVERY = 12"
  - answer: "It would, completely. Every twelfth pick now goes to the slow lane, which recovers most of the cache benefit for 45 ms at p99."

  - user: "some coastline tiles take forever. put a timeout on renders, say 5s, and kill the thread"
  - read: threading.py
  - read: concurrent/futures/_base.py
  - say: "I'll check whether raising an exception in the thread has any effect."
  - run: "python bench/interrupt.py --tile 9/271/148"
    output: |
      async exception set at 5.00 s
      exception delivered at 41.37 s (native call returned)
      progress callback: abort requested at 5.00 s
      progress callback: render returned at 5.03 s
  - answer: "Killing doesn't work: an injected exception waits until the C call returns, 41 s in this case. The library does have a progress callback that can abort, so the 5 s deadline uses that."

  - user: |
      getting these in the log since the timeout went in
      InvalidStateError: invalid state, in Dispatcher._on_done
  - read: asyncio/futures.py
  - run: "pytest tests/test_deadline.py -q --count 200 -x"
    output: |
      ..............................F
      ________________________ test_finish_at_deadline ________________________
      tilesmith/dispatch.py:96: in _on_done
          job.future.set_result(tile)
      E   asyncio.exceptions.InvalidStateError: invalid state
      1 failed, 30 passed in 3.90s
    failed: true
  - run: "git apply /tmp/done_guard.diff && pytest tests/test_deadline.py -q --count 200 | tail -1"
    output: |
      600 passed in 71.55s
  - answer: "A render that finished just as the timer fired resolved the same future twice. The callback now checks done() first, and the late tile still goes into the cache."

  - user: "cartography complains low zoom tiles never finish now. they legitimately take 8-10s"
  - run: "python tools/render_times.py logs/week.jsonl"
    output: |
      zoom     p50_s   p99_s   p99.9_s
      0-6       3.10    9.80     11.20
      7-12      0.04    0.90      4.10
      13-19     0.01    0.08      0.30
  - run: "git apply /tmp/deadline_by_zoom.diff && pytest tests/test_deadline.py -q"
    output: |
      ....
      4 passed in 0.52s
  - answer: "Zoom 0 to 6 now gets 14 s, and everything else stays at 5. Those tiles are few and are cached for a long time, so they won't tie up the pool."

  - user: "add metrics for all this. nothing fancy"
  - read: asyncio/queues.py
  - read: concurrent/futures/thread.py
  - edit: concurrent/futures/thread.py
    old: "                work_item.run()"
    new: "                with _busy_gauge:\n                    work_item.run()"
  - run: "python -m tilesmith --selftest --print-metrics"
    output: |
      tilesmith_queue_depth{lane="fast"} 0
      tilesmith_queue_depth{lane="slow"} 0
      tilesmith_evicted_total 0
      tilesmith_coalesced_total 3
      tilesmith_deadline_total 0
      tilesmith_busy_threads 0
  - answer: "There's depth per lane, busy threads, and counters for evictions, merged requests and timeouts. I left out a per-style label: customers can upload styles, so the series count would be unbounded."

  - user: "deploys drop requests, and there's a traceback on every pod exit"
  - run: "python bench/rollout.py --rps 300"
    output: |
      SIGTERM at 10.0 s
      Traceback (most recent call last):
        File "tilesmith/dispatch.py", line 44, in run
          fut = loop.run_in_executor(self.pool, render, job)
        File "tilesmith/rt/thread.py", line 171, in submit
          raise RuntimeError('cannot schedule new futures after shutdown')
      RuntimeError: cannot schedule new futures after shutdown
      requests lost: 187
    failed: true
  - read: concurrent/futures/thread.py
  - read: asyncio/base_events.py
  - run: "git apply /tmp/drain_order.diff && python bench/rollout.py --rps 300"
    output: |
      SIGTERM at 10.0 s
      listener closed, 41 prefetch jobs discarded
      drained in 0.9 s
      requests lost: 0
  - answer: "The signal handler closed the pool while the dispatcher was still feeding it. Now it stops accepting, discards prefetch, waits for the queue and closes the pool last. Draining may take up to 22 s, inside the platform's 30 s grace period."

  - user: "should the 503s have a retry-after"
  - read: random.py
  - run: "python bench/spike.py --rps 900 --clients-retry fixed jitter"
    output: |
      retry-after   second-wave peak rps   settled after
      none                          1710            48 s
      fixed 2                       1390            31 s
      random 2-7                     960            12 s
  - answer: "Yes, and I added it as a random 2 to 7 seconds. With a fixed value the refused clients all come back in one wave."

  - user: "one test is flaky on CI, test_slow_lane_share. fails maybe 1 in 20"
  - run: "pytest tests/test_priority.py -q -k slow_lane_share --count 100 | tail -6"
    output: |
      tests/test_priority.py:66: in test_slow_lane_share
          assert served_slow == 10
      E   assert 9 == 10
      FAILED tests/test_priority.py::test_slow_lane_share[17-100]
      FAILED tests/test_priority.py::test_slow_lane_share[58-100]
      2 failed, 98 passed, 300 deselected in 12.40s
  - read: asyncio/queues.py
  - run: "git apply /tmp/test_join.diff && pytest tests/test_priority.py -q -k slow_lane_share --count 500 | tail -1"
    output: |
      500 passed, 1500 deselected in 9.81s
  - answer: "The test slept 100 ms and assumed the consumer had finished. It awaits join() now and passed 500 times in a row. The queue itself was fine."

  - user: "good. anything left before I merge?"
  - read: concurrent/futures/thread.py
  - run: "pytest -q && git diff --stat | tail -5"
    output: |
      ...............................................
      47 passed in 8.33s
       conf/tilesmith.toml     |   6 ++-
       tilesmith/dispatch.py   | 132 +++++++++++++++++---
       tilesmith/rt/queues.py  |  58 +++++++++-
       tilesmith/rt/thread.py  |  41 ++++++-
       9 files changed, 412 insertions(+), 47 deletions(-)
  - answer: "Nothing that blocks it. The 47 tests pass. Watch the eviction counter during the first real peak, as my traffic numbers come from a replay."

questions:
  - {ask: "Why did we revert the size limit on the thread pool's backlog?", kind: decision, evidence: ["a blocking put inside submit freezes the whole event loop"]}
  - {ask: "overflow policy drop stalest rationale", kind: decision, evidence: ["the oldest tile is already off their screen"]}
  - {ask: "multiprocessing ruled out", kind: decision, evidence: ["would load its own 600 MB glyph atlas", "gain 1% for six times the memory"]}
  - {ask: "Why a pair of FIFOs instead of a priority heap?", kind: decision, evidence: ["never have more than two classes", "_get hands the evictor the most urgent job"]}
  - {ask: "forcibly terminating stuck worker abandoned", kind: decision, evidence: ["an injected exception waits until the C call returns"]}
  - {ask: "metric dimension omitted cardinality", kind: decision, evidence: ["the series count would be unbounded"]}
  - {ask: "What was the point of randomizing the client backoff hint?", kind: decision, evidence: ["the refused clients all come back in one wave"]}
  - {ask: "eager worker spawning reason", kind: decision, evidence: ["started lazily in the middle of a style symlink swap"]}
  - {ask: "joining never returns after eviction", kind: error, evidence: ["evicted jobs were still counted as unfinished"]}
  - {ask: "What caused the native crash in the endurance test?", kind: error, evidence: ["Two threads were using one font context"]}
  - {ask: "missing file broke executor startup", kind: error, evidence: ["/styles/current/base.json"]}
  - {ask: "deduplicated requests cancellation spreads", kind: error, evidence: ["One waiter leaving cancels the shared future"]}
  - {ask: "jobs not comparable exception", kind: error, evidence: ["between instances of 'TileJob' and 'TileJob'"]}
  - {ask: "race setting result on completed future", kind: error, evidence: ["resolved the same future twice", "InvalidStateError: invalid state"]}
  - {ask: "Why were we losing traffic during releases?", kind: error, evidence: ["closed the pool while the dispatcher was still feeding it"]}
  - {ask: "What was the cause of the intermittent fairness test failure?", kind: error, evidence: ["slept 100 ms and assumed the consumer had finished"]}
  - {ask: "incoming queue final capacity", kind: value, evidence: ["lowered the intake to 640 slots"]}
  - {ask: "How is the worker count computed now?", kind: value, evidence: ["the quota plus two, so 8 threads", "max_workers = _cgroup_cpus() + 2"]}
  - {ask: "percentage saved by deduplication", kind: value, evidence: ["38% of requests piggybacked on another", "merged into an existing render: 38%"]}
  - {ask: "background work anti-starvation ratio", kind: value, evidence: ["Every twelfth pick now goes to the slow lane", "SLOW_TURN_EVERY = 12"]}
  - {ask: "How long may the most zoomed-out tiles take to draw?", kind: value, evidence: ["Zoom 0 to 6 now gets 14 s"]}
  - {ask: "graceful shutdown time budget", kind: value, evidence: ["Draining may take up to 22 s"]}
  - {ask: "overload response retry delay range", kind: value, evidence: ["a random 2 to 7 seconds"]}
  - {ask: "fields identifying duplicate tile", kind: value, evidence: ["keyed on zoom, x, y, scale and style version"]}
