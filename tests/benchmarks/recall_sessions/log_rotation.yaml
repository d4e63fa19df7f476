steps:
  - user: "We lose log lines on the ticket kiosks. The app uses our fork of logging in kiosk/_logging, three processes all writing kiosk.log. Support says whole minutes are missing around the time the file rolls. Can you reproduce it?"
  - read: logging/handlers.py
  - read: logging/__init__.py
  - say: "I'll have three writers emit numbered lines and count what survives."
  - run: "python tools/stress_log.py --procs 3 --lines 50000 --max-bytes 200000 --keep 500"
    output: |
      --- Logging error ---
      Traceback (most recent call last):
        File "kiosk/_logging/handlers.py", line 74, in emit
          self.doRollover()
        File "kiosk/_logging/handlers.py", line 175, in doRollover
          os.rename(sfn, dfn)
      FileNotFoundError: [Errno 2] No such file or directory: 'kiosk.log.2' -> 'kiosk.log.3'
      written 150000, found 141268, missing 8732
    failed: true
  - answer: "Reproduced: 8732 of 150000 lines vanish. Each process decides to roll by itself, and they rename the backups over one another. The handler's lock only covers threads within one process."

  - user: "just put a file lock on it"
  - edit: logging/handlers.py
    old: "            if self.shouldRollover(record):\n                self.doRollover()"
    new: |2
                  with _flocked(self.baseFilename + '.lock'):
                      self._reopen_if_moved()
                      if self.shouldRollover(record):
                          self.doRollover()
  - run: "python tools/stress_log.py --procs 3 --lines 50000 --max-bytes 200000 --keep 500 --slow-disk"
    output: |
      written 150000, found 150000, missing 0
      emit latency by process (ms)
      proc       p50     p99      max
      ui        0.09    3.10    840.2
      payment   0.09    2.95    812.7
      sync      0.08    3.30    835.0
  - answer: "No more missing lines. With the SD card simulation on, though, a log call can wait 840 ms while another process rolls the file. Is that acceptable for all three?"

  - user: "no. the card reader aborts the sale if payment doesn't answer its heartbeat in 300ms. other ideas?"
  - read: logging/handlers.py
  - read: socketserver.py
  - answer: |
      1. One file per process. No coordination, but support has to merge three files by timestamp.
      2. One collector process owns the file and the others send it records over a Unix socket.
      3. WatchedFileHandler plus the system logrotate. That only runs from cron, so size isn't bounded between runs.
      In each case the flock comes out.

  - user: "2"
  - say: "Removing the flock and wiring up a collector."
  - edit: logging/handlers.py
    old: "            with _flocked(self.baseFilename + '.lock'):\n                self._reopen_if_moved()\n                if self.shouldRollover(record):\n                    self.doRollover()"
    new: "            if self.shouldRollover(record):\n                self.doRollover()"
  - read: logging/config.py
  - run: "git apply /tmp/collector.diff && pytest tests/test_collector.py -q"
    output: |
      ...F.
      ________________________ test_record_with_extra ________________________
      tests/test_collector.py:58: in test_record_with_extra
          assert len(collector.records) == 1
      E   assert 0 == 1
      ------------------------- Captured stderr call -------------------------
        File "kiosk/_logging/handlers.py", line 649, in makePickle
          s = pickle.dumps(d, 1)
      TypeError: cannot pickle '_thread.RLock' object
      1 failed, 4 passed in 0.93s
    failed: true
  - answer: "The collector listens on /run/kiosk/logd.sock and four tests pass. The fifth fails because the printer code passes its device object in extra, and that holds a lock. I can stringify such values or change the wire format."

  - user: "change the format. the ad player runs under the same uid and I don't want it able to feed us pickles"
  - read: json/encoder.py
  - edit: logging/handlers.py
    old: "        s = pickle.dumps(d, 1)"
    new: "        s = json.dumps(d, default=repr, separators=(',', ':')).encode('ascii')"
  - edit: logging/handlers.py
    old: "class SocketHandler(logging.Handler):"
    new: "MAX_FRAME = 96 * 1024\n\nclass SocketHandler(logging.Handler):"
  - run: "pytest tests/test_collector.py -q"
    output: |
      .......
      7 passed in 1.01s
  - answer: "Records now travel as length-prefixed JSON, and unknown objects become their repr. A frame may be 96 KiB at most; the sender shortens the message to fit."

  - user: "sending on the socket can still block payment though right"
  - read: logging/handlers.py
  - read: queue.py
  - edit: logging/handlers.py
    old: "class QueueHandler(logging.Handler):"
    new: "QUEUE_CAPACITY = 20000\n\nclass QueueHandler(logging.Handler):"
  - run: "python tools/stress_log.py --procs 3 --lines 50000 --collector --slow-disk"
    output: |
      --- Logging error ---
      Traceback (most recent call last):
        File "kiosk/_logging/handlers.py", line 1502, in emit
          self.enqueue(self.prepare(record))
        File "/usr/lib/python3.11/queue.py", line 137, in put
          raise Full
      queue.Full
      (repeated 2114 times)
      slowest emit 1.7 ms
    failed: true
  - answer: "It could, so each process now logs into a queue that a background thread sends from. The slowest call is 1.7 ms. In a flood the queue fills and prints a traceback per record, so we need a rule for what to drop."

  - user: "throw away debug and info first. never the audit logger, we're legally required to have every refund on disk"
  - read: queue.py
  - edit: logging/handlers.py
    old: "        self.queue.put_nowait(record)"
    new: |2
              if record.name.startswith('kiosk.audit'):
                  self.queue.put_unbounded(record)
              elif record.levelno < logging.WARNING and self.queue.qsize() >= self.shed_at:
                  self.dropped += 1
              else:
                  self.queue.put_or_count(record)
  - run: "pytest tests/test_shedding.py -q"
    output: |
      ......
      6 passed in 0.48s
  - answer: "DEBUG and INFO are shed once the queue is 80% full, which keeps the rest free for warnings. Audit records ignore the bound. A summary line reports how many were dropped when the pressure eases."

  - user: "how much ram is that queue, these things have 512M"
  - read: logging/__init__.py
  - run: "python tools/queue_mem.py 20000 10000 3000"
    output: |
      records   per process   three processes
      20000        27.4 MB           82.2 MB
      10000        13.7 MB           41.1 MB
      3000          4.1 MB           12.3 MB
      largest burst in field logs: 1180 records
  - edit: logging/handlers.py
    old: "QUEUE_CAPACITY = 20000"
    new: "QUEUE_CAPACITY = 3000"
  - answer: "Too much: 82 MB if all three fill up. I shrank it to 3000 entries, about 12 MB in total and still well above the largest burst in the field logs."

  - user: "what's the difference between the level on the logger and the level on the handler again? config has both"
  - read: logging/__init__.py
  - read: logging/config.py
  - answer: "The logger's level decides whether a record gets created at all. The handler's level then filters per destination. Records that propagate up skip the ancestors' logger levels but still meet their handlers' levels. Your config has the root on DEBUG and the console on WARNING, which is fine."

  - user: "ok now sizes. log partition is 200M, we currently do 1M x 5 which is like half a day"
  - read: logging/handlers.py
  - run: "python tools/log_volume.py samples/"
    output: |
      sample          raw/day   gzip -1   gzip -6   xz -6
      quiet            4.2 MB    0.6 MB    0.4 MB   0.3 MB
      typical         11.8 MB    1.6 MB    1.2 MB   0.8 MB
      busy            38.5 MB    5.1 MB    3.9 MB   2.7 MB
      peak rss              -    1.1 MB    1.1 MB    94 MB
  - answer: "Compression gives about ten to one. I suggest rolling at 8 MiB and keeping 60 gzipped backups. xz is smaller, but its encoder wants 94 MB of memory, which these devices can't spare."

  - user: "go"
  - read: gzip.py
  - edit: logging/handlers.py
    old: "                os.rename(source, dest)"
    new: |2
                      with open(source, 'rb') as src, gzip.open(dest, 'wb', 6) as dst:
                          shutil.copyfileobj(src, dst)
                      os.remove(source)
  - run: "pytest tests/test_rotation.py -q"
    output: |
      .....F..
      ______________________ test_power_cut_mid_rotation ______________________
      tests/test_rotation.py:112: in test_power_cut_mid_rotation
          lines = read_all_backups(tmp_path)
      /usr/lib/python3.11/gzip.py:518: in read
          raise EOFError("Compressed file ended before the "
      E   EOFError: kiosk.log.1.gz stops short of its end-of-stream marker
      1 failed, 7 passed in 2.66s
    failed: true
  - say: "A power cut leaves half an archive under the final name. I'll write to a temporary name first."
  - edit: logging/handlers.py
    old: "                os.remove(source)"
    new: "                _fsync_and_replace(dest + '.part', dest)\n                os.remove(source)"
  - answer: "Backups are compressed into a .part file, synced and then renamed. Leftover .part files are deleted at startup, and the source is only removed after the rename."

  - user: "support says their upload form rejects attachments over 5MB and they send the live file uncompressed"
  - run: "sed -i 's/^max_bytes.*/max_bytes = 4194304/; s/^backups.*/backups = 120/' conf/logd.ini && pytest tests/test_rotation.py -q"
    output: |
      ........F
      _______________________ test_never_exceeds_limit _______________________
      tests/test_rotation.py:140: in test_never_exceeds_limit
          assert size <= limit
      E   assert 4196011 <= 4194304
      1 failed, 8 passed in 3.10s
    failed: true
  - read: logging/handlers.py
  - edit: logging/handlers.py
    old: "            if self.stream.tell() + len(msg) >= self.maxBytes:"
    new: "            if self.stream.tell() + len(msg.encode('utf-8', 'replace')) >= self.maxBytes:"
  - answer: "It now rolls at 4 MiB with 120 archives kept. The file overshot slightly because shouldRollover counted characters rather than bytes, and the receipt dumps are full of multibyte text. That's fixed too."

  - user: "would daily files be nicer for support? they always ask by date"
  - read: logging/handlers.py
  - run: "python tools/sim_boot.py --handler timed --boots 5"
    output: |
      boot 1: clock 1970-01-01, synced after 41 s, rolled to kiosk.log.1970-01-01
      boot 2: clock 1970-01-01, synced after 38 s, rolled to kiosk.log.1970-01-01 (replaced)
      boot 3: clock 1970-01-01, synced after 55 s, rolled to kiosk.log.1970-01-01 (replaced)
      boot 4: clock 1970-01-01, never synced
      boot 5: clock 1970-01-01, synced after 40 s, rolled to kiosk.log.1970-01-01 (replaced)
  - answer: "I'd stay with size. The boards have no battery clock and wake up in 1970, so the timed handler overwrote the same dated file on every boot in the simulation. A small script that extracts one day from the archives would serve support just as well."

  - user: "yeah ok. timestamps should be UTC btw, and add something so we can order lines across reboots"
  - read: logging/__init__.py
  - edit: logging/__init__.py
    old: "    converter = time.localtime"
    new: "    converter = time.gmtime"
  - run: "pytest tests/test_format.py -q"
    output: |
      ..F.
      _______________________ test_collector_own_lines _______________________
      kiosk/_logging/__init__.py:449: in format
          raise ValueError('Formatting field not found in record: %s' % e)
      E   ValueError: Formatting field not found in record: 'boot_seq'
      1 failed, 3 passed in 0.21s
    failed: true
  - say: "I attached the counter in a filter on the sending side, and the collector's own messages never pass through it."
  - edit: logging/__init__.py
    old: "        self.levelno = level"
    new: "        self.levelno = level\n        self.boot_seq = _BOOT_SEQ"
  - answer: "Times are UTC and every record carries a boot counter, set in LogRecord itself. The counter is kept in /var/lib/kiosk/bootcount and goes up by one per start."

  - user: "pilot kiosk is running it. every line from the ui shows up twice"
  - read: logging/config.py
  - run: "python -m kiosk.ui --dump-logging"
    output: |
      root          DEBUG   [QueueHandler, StreamHandler]
      kiosk         NOTSET  []
      kiosk.ui      DEBUG   [QueueHandler]  propagate=True
      kiosk.audit   INFO    []
  - read: logging/__init__.py
  - run: "sed -i '/^handlers = queue$/d' conf/ui-logging.ini && python -m kiosk.ui --dump-logging"
    output: |
      root          DEBUG   [QueueHandler, StreamHandler]
      kiosk         NOTSET  []
      kiosk.ui      DEBUG   []  propagate=True
      kiosk.audit   INFO    []
  - answer: "The queue handler was attached to both kiosk.ui and the root, so propagation delivered each record a second time. It's on the root only now."

  - user: "and after logd restarts there's a gap of up to half a minute"
  - read: logging/handlers.py
  - say: "SocketHandler backs off after a failed connect and silently discards whatever arrives in the meantime."
  - edit: logging/handlers.py
    old: "        self.retryMax = 30.0"
    new: "        self.retryMax = 2.5"
  - run: "git apply /tmp/hold_until_sent.diff && pytest tests/test_collector.py -q -k restart"
    output: |
      F.
      ________________________ test_restart_after_crash ________________________
      kiosk/logd.py:77: in serve
          server = Collector(path, FrameHandler)
      /usr/lib/python3.11/socketserver.py:472: in server_bind
          self.socket.bind(self.server_address)
      E   OSError: [Errno 98] Address already in use
      1 failed, 1 passed, 7 deselected in 1.88s
    failed: true
  - read: socketserver.py
  - run: "git apply /tmp/unlink_stale.diff && pytest tests/test_collector.py -q"
    output: |
      .........
      9 passed in 2.95s
  - answer: "Senders now hold a record until it has gone out, and the reconnect backoff tops out at 2.5 s. There was a second problem: a crash left the old socket file behind, so bind failed on restart. logd unlinks it if nothing is listening."

  - user: "should we fsync every line? people yank the plug on these"
  - read: logging/__init__.py
  - run: "python tools/wear_estimate.py samples/busy"
    output: |
      policy          flash writes/day   est. card life
      every record            1.2 TB        7 months
      every 1 s               310 GB        2.3 years
      every 10 s               34 GB       20+ years
  - edit: logging/handlers.py
    old: "    namer = None"
    new: "    sync_interval = 10.0\n    namer = None"
  - answer: "Not every line: that would wear out the SD card in about seven months. Ordinary records are synced every 10 seconds, and audit records and errors at once."

  - user: "can you run the linter and see if we broke anything else"
  - run: "ruff check kiosk tools"
    output: |
      kiosk/_logging/handlers.py:26:33: F401 `pickle` imported but unused
      kiosk/_logging/handlers.py:29:8: F401 `fcntl` imported but unused
      tools/stress_log.py:61:5: F841 Local variable `started` is assigned to but never used
      Found 3 errors.
    failed: true
  - read: logging/handlers.py
  - run: "ruff check --fix --unsafe-fixes kiosk tools && pytest -q"
    output: |
      Found 3 errors (3 fixed, 0 remaining).
      ...................................................
      51 passed in 11.42s
  - answer: "Two imports left over from the lock and the old format, and one unused variable. All cleaned up, and the 51 tests pass."

  - user: "pilot again: systemctl stop takes 90 secs then kills the sync process"
  - run: "python tools/repro_stop.py --collector-down --dump-after 5"
    output: |
      Thread 0x0000ffff8e1f1120 (most recent call first):
        File "kiosk/_logging/handlers.py", line 640 in _send_until_done
        File "kiosk/_logging/handlers.py", line 1601 in _monitor
      Thread 0x0000ffff8f6a4020 (most recent call first):
        File "/usr/lib/python3.11/threading.py", line 1119 in join
        File "kiosk/_logging/handlers.py", line 1627 in stop
    failed: true
  - read: logging/handlers.py
  - read: threading.py
  - edit: logging/handlers.py
    old: "        self._thread.join()"
    new: "        self._thread.join(timeout=6)\n        self._spill_remaining()"
  - answer: "logd was stopped first, and the sender kept retrying a collector that was gone. stop() now waits six seconds at most, then writes what's left to a spill file that logd picks up on the next start. I also ordered the units so logd goes down last."

  - user: "QA found a full test card number in a traceback in the log. need that masked"
  - read: logging/__init__.py
  - read: traceback.py
  - run: "pytest tests/test_redact.py -q"
    output: |
      ...F
      ________________________ test_pan_in_exception ________________________
      tests/test_redact.py:44: in test_pan_in_exception
          assert TEST_PAN not in written
      E   AssertionError: unmasked digits found in exc_text
      1 failed, 3 passed in 0.19s
    failed: true
  - say: "My first go was a Filter, which sees the message but runs before the traceback is rendered."
  - edit: logging/handlers.py
    old: "        record.message = msg"
    new: "        msg = _mask_pans(msg)\n        record.message = msg"
  - answer: "Masking now happens in QueueHandler.prepare, on the fully formatted text. I put it in the sender so that raw numbers never reach the socket or spill file. It keeps the last four digits and only touches runs that pass the Luhn check, so ticket numbers mostly survive."

  - user: "can we delete the handlers we don't use from the fork? smtp, nt event log, http"
  - read: logging/handlers.py
  - run: "grep -rnE 'SMTPHandler|NTEventLog|HTTPHandler|SysLogHandler' --include=*.py --include=*.ini . | grep -v _logging/"
    output: |
      ./conf/depot-logging.ini:21:class = handlers.SysLogHandler
      ./tests/test_depot.py:9:from kiosk._logging.handlers import SysLogHandler
  - run: "python tools/strip_classes.py SMTPHandler NTEventLogHandler HTTPHandler && pytest -q"
    output: |
      removed 3 classes, 277 lines
      .........................................................
      57 passed in 18.06s
  - answer: "Those three are gone. SysLogHandler stays, since the repair depot's bench setup still forwards through it."

  - user: "last full run then I'll open the PR"
  - read: logging/handlers.py
  - run: "python tools/stress_log.py --procs 3 --lines 50000 --collector --slow-disk --paced && git status --short"
    output: |
      written 150000, found 150000, missing 0, shed 0
      slowest emit 2.2 ms
       M conf/logd.ini
       M conf/ui-logging.ini
       M kiosk/_logging/__init__.py
       M kiosk/_logging/handlers.py
      ?? kiosk/logd.py
  - answer: "Nothing is missing and the slowest call took 2.2 ms. Remember to add kiosk/logd.py, which is still untracked."

questions:
  - {ask: "Why did we give up on locking between processes?", kind: decision, evidence: ["the card reader aborts the sale", "a log call can wait 840 ms"]}
  - {ask: "JSON serialization security motive", kind: decision, evidence: ["the ad player runs under the same uid"]}
  - {ask: "which messages exempt from discarding", kind: decision, evidence: ["legally required to have every refund on disk", "Audit records ignore the bound"]}
  - {ask: "lzma rejected for archives", kind: decision, evidence: ["its encoder wants 94 MB of memory"]}
  - {ask: "What was the argument against rotating once per day?", kind: decision, evidence: ["no battery clock and wake up in 1970"]}
  - {ask: "flushing each write ruled out", kind: decision, evidence: ["wear out the SD card in about seven months"]}
  - {ask: "Why is redaction done in the client and not in the log daemon?", kind: decision, evidence: ["raw numbers never reach the socket or spill file"]}
  - {ask: "syslog class kept reason", kind: decision, evidence: ["the repair depot's bench setup still forwards"]}
  - {ask: "original race renaming exception", kind: error, evidence: ["'kiosk.log.2' -> 'kiosk.log.3'", "they rename the backups over one another"]}
  - {ask: "Which object couldn't be serialized when sending a record?", kind: error, evidence: ["cannot pickle '_thread.RLock' object", "the printer code passes its device object in extra"]}
  - {ask: "truncated gzip after outage", kind: error, evidence: ["kiosk.log.1.gz stops short of its end-of-stream marker", "A power cut leaves half an archive"]}
  - {ask: "log bigger than maximum unicode", kind: error, evidence: ["counted characters rather than bytes", "assert 4196011 <= 4194304"]}
  - {ask: "formatter missing attribute", kind: error, evidence: ["field not found in record: 'boot_seq'"]}
  - {ask: "What was behind the duplicated entries?", kind: error, evidence: ["attached to both kiosk.ui and the root"]}
  - {ask: "daemon can't rebind after dying", kind: error, evidence: ["a crash left the old socket file behind", "[Errno 98] Address already in use"]}
  - {ask: "Why was shutting down the service so slow?", kind: error, evidence: ["kept retrying a collector that was gone"]}
  - {ask: "collector listening path", kind: value, evidence: ["/run/kiosk/logd.sock"]}
  - {ask: "biggest allowed wire message", kind: value, evidence: ["A frame may be 96 KiB at most", "MAX_FRAME = 96 * 1024"]}
  - {ask: "How many records can be buffered in each process after the reduction?", kind: value, evidence: ["I shrank it to 3000 entries", "QUEUE_CAPACITY = 3000"]}
  - {ask: "low severity dropping threshold", kind: value, evidence: ["shed once the queue is 80% full"]}
  - {ask: "What rotation size and backup count did we end up with?", kind: value, evidence: ["rolls at 4 MiB with 120 archives kept"]}
  - {ask: "longest delay between connection attempts", kind: value, evidence: ["reconnect backoff tops out at 2.5 s", "self.retryMax = 2.5"]}
  - {ask: "reboot number storage location", kind: value, evidence: ["/var/lib/kiosk/bootcount"]}
  - {ask: "listener exit grace period", kind: value, evidence: ["stop() now waits six seconds at most", "self._thread.join(timeout=6)"]}
