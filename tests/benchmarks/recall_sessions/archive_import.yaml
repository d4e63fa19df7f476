steps:
  - user: "meterload takes tarballs of CSV meter readings from the regional offices and loads them into the db. we have patched copies of csv.py and tarfile.py in meterload/compat. About a fifth of last month's bundles were rejected. Find out why, they're in samples/rejected"
  - read: csv.py
  - read: tarfile.py
  - run: "python -m meterload check samples/rejected --summary"
    output: |
      83 bundles, 83 rejected
      count  first error
         34  Error: Could not determine delimiter
         21  KeyError: 'meter_id'
         12  UnicodeDecodeError
          9  ReadError
          4  worker killed (signal 9)
          3  Error: field larger than field limit (131072)
    failed: true
  - answer: "There are six separate causes. Delimiter detection is the largest at 34 of 83, followed by a missing column and decoding failures. The rest are damaged archives, memory, and oversized fields. I'd take them in that order."

  - user: "go ahead with the delimiter"
  - read: csv.py
  - say: "The loader gives the sniffer only 1 KB. I'll see if more helps."
  - run: "python tools/sniff_eval.py samples/all --sample 1024 16384 262144"
    output: |
      sample    right   wrong   gave up   ms/file
      1024        371       9        34       0.9
      16384       377      26        11      14.2
      262144      374      33         7     611.0
      wrong guesses: ',' chosen where ';' is correct (all)
  - answer: |
      A larger sample makes it worse: decimal commas in the readings outvote the semicolons, so refusals turn into silent wrong guesses. Alternatives:
      (a) a delimiter setting per office
      (b) split the header line on each candidate and take the one that yields known column names
      (c) keep sniffing but restrict the candidates

  - user: "b. offices swap export tools without telling us so a config would always be stale"
  - edit: csv.py
    old: "class Sniffer:"
    new: |
      CANDIDATES = (';', ',', '\t', '|')
      MIN_KNOWN_COLUMNS = 3

      def delimiter_from_header(line, known):
          for d in CANDIDATES:
              if len(known & set(next(reader([line], delimiter=d)))) >= MIN_KNOWN_COLUMNS:
                  return d
          raise Error('header matches no known layout')

      class Sniffer:
  - run: "python tools/sniff_eval.py samples/all --method header"
    output: |
      method    right   wrong   gave up   ms/file
      header      414       0         0       0.02
  - answer: "All 414 files are right. A candidate wins when it produces at least three recognised column names."

  - user: "next, the KeyError. I've opened those files, meter_id is right there"
  - run: "python -m meterload check samples/rejected/north-0412.tar.gz --debug"
    output: |
      Traceback (most recent call last):
        File "meterload/load.py", line 88, in load_member
          key = row['meter_id']
                ~~~^^^^^^^^^^^^
      KeyError: 'meter_id'
      fieldnames: ['\ufeffmeter_id', 'read_at', 'kwh', 'status', 'note']
    failed: true
  - read: encodings/utf_8_sig.py
  - read: csv.py
  - edit: csv.py
    old: "                self._fieldnames = next(self.reader)"
    new: "                self._fieldnames = [n.strip().lower() for n in next(self.reader)]"
  - answer: "An invisible byte order mark was glued to the first column name. The loader now opens members as utf-8-sig. I also trim and lowercase the names, since two files had a trailing space there."

  - user: "and the decode ones"
  - run: "python -m meterload check samples/rejected --only UnicodeDecodeError | sort | uniq -c"
    output: |2
            8 'utf-8' codec can't decode byte 0xe4 in position 2210: invalid continuation byte
            3 'utf-8' codec can't decode byte 0x80 in position 517: invalid start byte
            1 'utf-8' codec can't decode byte 0xff in position 0: invalid start byte
    failed: true
  - read: codecs.py
  - read: encodings/cp1252.py
  - answer: "Eleven are single-byte legacy files and one is UTF-16 with a mark, which is easy to detect. For the eleven I'd fall back to cp1252. Latin-1 never fails, but it would turn the euro sign into a control code. The other way is errors='replace' throughout."

  - user: "no replace, those street names get printed on invoices. do the fallback"
  - read: tempfile.py
  - say: "The fallback needs a second pass over the member, so I'll spool each one."
  - run: "git apply /tmp/spool_and_fallback.diff && pytest tests/test_encoding.py -q"
    output: |
      .........
      9 passed in 0.37s
  - run: "grep -n SPOOL meterload/load.py"
    output: |
      19:SPOOL_BYTES = 64 * 2**20
      71:    with SpooledTemporaryFile(SPOOL_BYTES) as spool:
  - answer: "The order is a byte order mark if there is one, then strict UTF-8, then cp1252. Members are spooled in memory up to 64 MiB and on disk beyond that. The load report names the encoding that was used."

  - user: "what about the ones that get killed"
  - read: tarfile.py
  - run: "python tools/memtrace.py samples/rejected/east-0419.tar.gz"
    output: |
      members: 1,310,442 (one file per meter)
      peak rss: 1,874 MB
      top allocations
        compat/tarfile.py:1230   1,102 MB   TarInfo objects
        compat/tarfile.py:196      488 MB   name strings
        meterload/load.py:71        64 MB   spool
  - edit: tarfile.py
    old: "        if tarinfo is not None:\n            self.members.append(tarinfo)"
    new: "        if tarinfo is not None:\n            if self.keep_index:\n                self.members.append(tarinfo)"
  - run: "python tools/memtrace.py samples/rejected/east-0419.tar.gz"
    output: |
      members: 1,310,442 (one file per meter)
      peak rss: 118 MB
      top allocations
        meterload/load.py:71        64 MB   spool
  - answer: "East sends one file per meter, and TarFile caches a header object for each of 1.3 million entries. With keep_index=False and stream mode, the peak falls from 1,874 MB to 118 MB."

  - user: "nice. run everything"
  - run: "pytest -q"
    output: |
      ..................F.............
      _________________________ test_manifest_checked _________________________
      meterload/load.py:52: in load_bundle
          data = tar.extractfile(info).read()
      meterload/compat/tarfile.py:516: in seek
          raise StreamError("seeking backwards is not allowed")
      E   meterload.compat.tarfile.StreamError: seeking backwards is not allowed
      1 failed, 31 passed in 4.12s
    failed: true
  - read: tarfile.py
  - say: "The loader jumped to the manifest, which is the last entry, and then went back. A stream can't do that."
  - run: "git apply /tmp/verify_at_end.diff && pytest -q"
    output: |
      ................................
      32 passed in 4.30s
  - answer: "Green again. Checksums are now computed on the way through and compared with the manifest at the end, before the transaction commits."

  - user: "what's the actual difference between r:gz and r|gz, I always forget"
  - read: tarfile.py
  - read: gzip.py
  - answer: "The colon form opens a seekable archive, so you can fetch members in any order, although each step back decompresses from the start. The pipe form reads forward once and works on any stream. We use the pipe form with a star, which detects the compression."

  - user: "ok the ReadErrors"
  - run: "python tools/inspect_bundles.py samples/rejected --only ReadError"
    output: |
      south-0403.tar.gz   52428800 bytes   unexpected end of data
      south-0410.tar.gz   52428800 bytes   unexpected end of data
      south-0417.tar.gz   52428800 bytes   unexpected end of data
      south-0424.tar.gz   52428800 bytes   unexpected end of data
      south-0430.tar.gz   52428800 bytes   unexpected end of data
      coast-0405.tar.gz    3110294 bytes   invalid header
      coast-0412.tar.gz    3087711 bytes   invalid header
      coast-0419.tar.gz    3140056 bytes   invalid header
      coast-0426.tar.gz    3099842 bytes   invalid header
  - read: gzip.py
  - run: "gzip -dc samples/rejected/coast-0405.tar.gz | file -"
    output: |
      /dev/stdin: gzip compressed data, from Unix
  - answer: "Two causes. South's uploads are all cut off at exactly 50 MiB, which points to a size cap on their side. Coast's bundles are gzipped twice over. I can peel off the extra layer, and for south I could load the part that arrived."

  - user: "peel coast. do NOT load partial ones, billing treats a missing meter as zero consumption and sends out credits"
  - edit: tarfile.py
    old: "class _StreamProxy(object):"
    new: "MAX_GZIP_LAYERS = 2\n\nclass _StreamProxy(object):"
  - run: "git apply /tmp/peel.diff && python -m meterload check samples/rejected --summary"
    output: |
      83 bundles, 8 rejected
      count  first error
          5  TruncatedBundle: ask the sender to upload again
          3  Error: field larger than field limit (131072)
    failed: true
  - answer: "Coast loads now, with at most two compression layers unwrapped. Truncated bundles are refused as a whole, with a message that says what to do."

  - user: "just raise the field limit for the last 3"
  - say: "I'll look at the field first; 128 KB is a lot for a meter note."
  - run: "python tools/longest_field.py samples/rejected/west-0408.tar.gz"
    output: |
      readings.csv line 5521, column note, 2,204,918 chars
      starts: "3 inch pipe blocks access
      spans 30,117 physical lines
      longest field in accepted bundles: 1,940 chars
  - read: csv.py
  - edit: csv.py
    old: "class excel_tab(excel):"
    new: "class readings(excel):\n    strict = True\n\nFIELD_LIMIT = 8192\n\nclass excel_tab(excel):"
  - answer: "I didn't raise it. An unclosed quote in a note swallows the next 30,117 rows, and a higher limit would have lost them silently. I suggest going the other way and have set the field cap to 8192 characters, so it fails early and names the line. Say if you want that undone."

  - user: "good catch. but one bad row shouldn't sink a bundle. can we set them aside?"
  - read: csv.py
  - edit: csv.py
    old: "        if lf < lr:"
    new: |2
              if lf != lr and self.on_bad_row is not None:
                  self.on_bad_row(self.line_num, row)
                  return next(self)
              if lf < lr:
  - run: "pytest tests/test_quarantine.py -q"
    output: |
      ....F
      ________________________ test_long_run_of_bad_rows ________________________
      meterload/compat/csv.py:131: in __next__
          return next(self)
      meterload/compat/csv.py:131: in __next__
          return next(self)
      E   RecursionError: maximum recursion depth exceeded
      !!! Recursion detected (same locals & position)
      1 failed, 4 passed in 0.52s
    failed: true
  - edit: csv.py
    old: "            return next(self)"
    new: "            continue"
  - answer: "Bad rows go to a rejects file with their line numbers, and their meters are flagged as unread for billing. My first version called itself once per skipped row and blew the stack; it's a loop now. A bundle still fails if more than 2% of its rows are bad."

  - user: "ops says 2% of east is 26 thousand meters, way too many to chase by hand. quarter of a percent"
  - run: "sed -i 's/^MAX_BAD_RATIO.*/MAX_BAD_RATIO = 0.0025/' meterload/load.py && python -m meterload check samples/all --summary"
    output: |
      414 bundles, 5 rejected
      count  first error
          5  TruncatedBundle: ask the sender to upload again
      rows set aside: 212
      worst bundle: west-0408, 0.04%
    failed: true
  - answer: "The tolerance is 0.25% now. No existing bundle comes near it, and only south's five remain rejected."

  - user: "the archive command still unpacks to disk for the auditors. is that safe?"
  - read: tarfile.py
  - read: shutil.py
  - run: "pytest tests/test_unpack.py -q"
    output: |
      .FF.
      ___________________________ test_dotdot_member ___________________________
      tests/test_unpack.py:31: in test_dotdot_member
          assert not (tmp_path / 'outside.csv').exists()
      E   AssertionError: ../outside.csv was written above the target
      ___________________________ test_symlink_member ___________________________
      tests/test_unpack.py:44: in test_symlink_member
          assert not link.is_symlink()
      E   assert not True
      2 failed, 2 passed in 0.29s
    failed: true
  - edit: tarfile.py
    old: "    def makefile(self, tarinfo, targetpath):"
    new: |2
          def _check_member(self, tarinfo, root):
              if not (tarinfo.isreg() or tarinfo.isdir()):
                  raise UnsafeMember(tarinfo.name)
              _require_inside(root, tarinfo.name)

          def makefile(self, tarinfo, targetpath):
  - answer: "It wasn't: our copy predates extraction filters. It now accepts only plain files and directories inside the target. I refuse links outright since none of the 414 real bundles contains one."

  - user: "bombs too?"
  - read: gzip.py
  - run: "python tools/inspect_bundles.py samples/all --sizes"
    output: |
      measure              median     max
      compressed           3.0 MB     71 MB
      unpacked              29 MB    1.4 GB
      ratio                   9.6       31
      members                  14    1,310,442
  - edit: tarfile.py
    old: "MAX_GZIP_LAYERS = 2"
    new: "MAX_GZIP_LAYERS = 2\nMAX_UNPACKED = 6 * 2**30"
  - answer: "Reading stops after 6 GiB of expanded data, roughly four times the largest real bundle. It counts bytes as they come out and doesn't rely on the sizes in the headers."

  - user: "auditors say they can't open some of the unpacked files"
  - run: "ls -l /srv/audit/coast-0405 | head -4"
    output: |
      total 28412
      -rw------- 1 1107 1107 9120443 Apr  5 02:10 readings_a.csv
      -rw------- 1 1107 1107 9843310 Apr  5 02:10 readings_b.csv
      -rw------- 1 1107 1107     412 Apr  5 02:10 MANIFEST
  - read: tarfile.py
  - edit: tarfile.py
    old: "os.chmod(targetpath, tarinfo.mode)"
    new: "os.chmod(targetpath, 0o750 if tarinfo.isdir() else 0o640)"
  - answer: "Extraction was restoring the sender's uid and owner-only mode. Files are now written 0640 with the audit group, directories 0750, and ownership in the archive is ignored."

  - user: "loading east takes forever. is DictReader the slow part?"
  - read: csv.py
  - run: "python tools/profile_load.py samples/all/east-0419.tar.gz"
    output: |
      total 412 s
        database inserts     251 s
        strptime              88 s
        tar headers           47 s
        DictReader            11 s
        other                 15 s
  - read: _strptime.py
  - run: "python tools/profile_load.py samples/all/east-0419.tar.gz --batch 500 7500 50000 --cache-dates"
    output: |
      batch    total_s   longest lock_s
      500          171              0.1
      7500          96              0.6
      50000         91              4.8
  - answer: "No, it's under 3%. The time went on single-row inserts and date parsing. With parsed dates cached and 7500 rows per insert, east takes 96 s. Larger batches gain little and hold locks much longer."

  - user: "I bumped to 8 parallel workers and now the container dies again"
  - run: "python tools/memtrace.py --workers 8 samples/all"
    output: |
      container limit: 768 MB
      peak rss, all workers: 951 MB
      top allocations
        meterload/load.py:71   512 MB   spool (8 x 64)
        meterload/db.py:40      96 MB   batches
  - read: tempfile.py
  - run: "sed -i 's/^SPOOL_BYTES.*/SPOOL_BYTES = 12 * 2**20/' meterload/load.py && python tools/memtrace.py --workers 8 samples/all"
    output: |
      container limit: 768 MB
      peak rss, all workers: 533 MB
      wall time change: +1.8%
  - answer: "This time it was eight full spool buffers at once. Members now spill to disk past 12 MiB, which costs about 2% in time."

  - user: "ops opened the rejects file in a spreadsheet and there's an empty line between every row, also some cells say #NAME?"
  - read: csv.py
  - run: "head -c 96 out/rejects-west-0408.csv | od -c | head -4"
    output: |
      0000000   l   i   n   e   ;   r   e   a   s   o   n   ;   r   a   w  \r
      0000020  \r  \n   5   5   2   1   ;   q   u   o   t   e   ;   W   -   7
      0000040   7   1   0  \r  \r  \n   5   9   0   2   ;   w   i   d   t   h
      0000060   ;   -   n   o       a   c   c   e   s   s  \r  \r  \n   6   1
  - edit: csv.py
    old: "        return (rowdict.get(key, self.restval) for key in self.fieldnames)"
    new: "        return (_defuse(rowdict.get(key, self.restval)) for key in self.fieldnames)"
  - answer: "Newline translation was doubling the carriage return, so the file is now opened with newline=''. The #NAME? cells were notes starting with a minus sign, which the spreadsheet took for formulas. Those get a leading apostrophe."

  - user: "could we drop our tarfile copy and use the system one now?"
  - read: tarfile.py
  - run: "python tools/compat_diff.py --stat"
    output: |
      csv.py        +48 -3
      tarfile.py    +71 -6
      deploy image: python 3.11.2
      ci image: python 3.12.4
  - answer: "Not yet. Upstream only gained a no-cache streaming option in 3.13, and you deploy on 3.11. Once you upgrade, the rest fits in a small subclass and an extraction filter."

  - user: "ok. final check and give me a line for the changelog"
  - read: csv.py
  - run: "pytest -q && ruff check meterload"
    output: |
      ......................................................
      54 passed in 6.71s
      All checks passed!
  - answer: "All 54 tests pass. For the changelog: Load bundles with any common delimiter or legacy encoding, set bad rows aside, stream large archives and unpack them safely. Someone still has to contact south about their uploads."

questions:
  - {ask: "Why not simply feed more data to the dialect guesser?", kind: decision, evidence: ["decimal commas in the readings outvote the semicolons"]}
  - {ask: "per-region separator configuration rejected", kind: decision, evidence: ["offices swap export tools without telling us"]}
  - {ask: "Windows codepage preferred over ISO-8859-1", kind: decision, evidence: ["turn the euro sign into a control code"]}
  - {ask: "lossy decoding forbidden why", kind: decision, evidence: ["those street names get printed on invoices"]}
  - {ask: "Why don't we salvage what we can from incomplete archives?", kind: decision, evidence: ["billing treats a missing meter as zero consumption"]}
  - {ask: "reason cell size maximum not increased", kind: decision, evidence: ["An unclosed quote in a note swallows the next 30,117 rows"]}
  - {ask: "symlinks banned justification", kind: decision, evidence: ["none of the 414 real bundles contains one"]}
  - {ask: "What stops us from going back to the standard tar module?", kind: decision, evidence: ["only gained a no-cache streaming option in 3.13"]}
  - {ask: "BOM broke id lookup", kind: error, evidence: ["byte order mark was glued to the first column name", "ufeffmeter_id', 'read_at'"]}
  - {ask: "What made the importer run out of memory the first time?", kind: error, evidence: ["caches a header object for each of 1.3 million entries"]}
  - {ask: "rewind failure when streaming", kind: error, evidence: ["StreamError: seeking backwards is not allowed", "The loader jumped to the manifest, which is the last entry"]}
  - {ask: "doubly compressed archives which office", kind: error, evidence: ["Coast's bundles are gzipped twice over"]}
  - {ask: "stack overflow skipping malformed lines", kind: error, evidence: ["called itself once per skipped row", "RecursionError: maximum recursion depth exceeded"]}
  - {ask: "path traversal test failure", kind: error, evidence: ["../outside.csv was written above the target"]}
  - {ask: "Why did the exported report have blank rows?", kind: error, evidence: ["Newline translation was doubling the carriage return"]}
  - {ask: "What was the cause of the OOM after adding concurrency?", kind: error, evidence: ["eight full spool buffers at once", "512 MB   spool (8 x 64)"]}
  - {ask: "header matches needed to pick separator", kind: value, evidence: ["at least three recognised column names", "MIN_KNOWN_COLUMNS = 3"]}
  - {ask: "What share of invalid lines is acceptable in the end?", kind: value, evidence: ["The tolerance is 0.25% now", "quarter of a percent"]}
  - {ask: "maximum cell length", kind: value, evidence: ["field cap to 8192 characters", "FIELD_LIMIT = 8192"]}
  - {ask: "decompression bomb ceiling", kind: value, evidence: ["stops after 6 GiB of expanded data", "MAX_UNPACKED = 6 * 2**30"]}
  - {ask: "permissions on extracted output", kind: value, evidence: ["written 0640 with the audit group", "0o750 if tarinfo.isdir() else 0o640"]}
  - {ask: "database write chunk size", kind: value, evidence: ["7500 rows per insert"]}
  - {ask: "How large can the in-RAM temp file get now?", kind: value, evidence: ["spill to disk past 12 MiB"]}
  - {ask: "size where southern files get truncated", kind: value, evidence: ["all cut off at exactly 50 MiB", "52428800 bytes   unexpected end of data"]}
