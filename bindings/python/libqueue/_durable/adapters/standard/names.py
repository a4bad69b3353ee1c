"""The standard library's calls that need no more than a kind."""

from ...codec.classes import Adapter, adapt
from ...rules.table import Kind, define
from ...runtime import backstop

define(
    Kind.PURE,
    """
    builtins libqueue._durable libqueue.open libqueue.Message libqueue.Run libqueue.Table.__repr__
    libqueue.Store.transaction libqueue.Store.close libqueue.Store.__exit__ libqueue.Store.start
    libqueue.Store.run libqueue.Store.result libqueue.workflow libqueue.activity libqueue.pure
    libqueue.sleep libqueue.receive libqueue.patched libqueue.start libqueue.run_id
    libqueue.idempotency_key libqueue.task libqueue.options libqueue.Options libqueue.emit

    abc array ast base64 binascii bisect calendar cmath codecs collections colorsys contextlib
    contextvars copy copyreg dataclasses datetime decimal difflib enum errno fnmatch fractions
    functools gc getopt gettext graphlib html inspect ipaddress keyword locale math mimetypes
    numbers operator optparse plistlib quopri reprlib shlex stat statistics string struct sysconfig
    textwrap token tokenize traceback types typing unicodedata warnings weakref zlib zoneinfo blake2
    hashlib hmac md5 sha1 sha2 sha256 sha3 sha512 re sre

    sys importlib frozen_importlib faulthandler tracemalloc logging signal.signal signal.getsignal

    os.fspath os.fsencode os.fsdecode os.strerror os.PathLike os.terminal_size os._Environ
    os.WEXITSTATUS os.WIFEXITED os.waitstatus_to_exitcode os.path.basename os.path.commonpath
    os.path.commonprefix os.path.dirname os.path.isabs os.path.join os.path.normcase
    os.path.normpath os.path.split os.path.splitdrive os.path.splitext os.path.splitroot
    os._path_normpath os._path_splitroot_ex ntpath.basename pathlib.PurePath pathlib.PurePathBase
    pathlib.PurePosixPath pathlib.PureWindowsPath pathlib.Path.__init__ pathlib.Path.__new__
    pathlib.Path.as_uri glob.escape time.mktime time.strptime time.struct_time uuid.UUID uuid.uuid3
    uuid.uuid5 secrets.compare_digest shutil.ignore_patterns cmd.Cmd.__init__

    io.StringIO io.BytesIO gzip.decompress bz2.compress bz2.decompress lzma.compress lzma.decompress
    zipfile.ZipInfo tarfile.TarInfo configparser email xml pyexpat elementtree http.cookies
    http.HTTPStatus http.client.HTTPMessage urllib.parse urllib.request.Request
    urllib.request.build_opener urllib.request.pathname2url urllib.response.addinfourl
    ssl.create_default_context ssl._create_unverified_context subprocess.CompletedProcess
    subprocess.list2cmdline socket.socket.__init__ socket.socketpair socket.socket.close
    socket.socket.settimeout socket.inet_aton socket.inet_ntoa socket.htons socket.ntohs queue
    thread.lock thread.RLock thread.allocate_lock thread._local threading asyncio.run
    asyncio.runners asyncio.locks asyncio.queues asyncio.events asyncio.coroutines
    asyncio.get_event_loop asyncio.get_running_loop
    asyncio.base_events.BaseEventLoop.run_until_complete asyncio.base_events.BaseEventLoop.close
    asyncio.unix_events._UnixSelectorEventLoop.close
    """,
    since=1,
)
define(
    Kind.SETS_UP,
    """
    os.umask os.putenv os.unsetenv time.tzset resource.setrlimit locale.setlocale site.addsitedir
    socket.setdefaulttimeout urllib.request.install_opener logging.Logger.addHandler
    sqlite3..register_* shutil..register_* csv.register_dialect xml..register_* mimetypes.add_type
    multiprocessing..set_start_method
    """,
    since=1,
)
define(
    Kind.CALLS,
    """
    weakref.finalize.__init__ operator.call builtins.print builtins.next builtins.any builtins.all
    builtins.set.__init__ builtins.dict.__init__ builtins.list.sort collections.defaultdict
    dataclasses.field functools.reduce functools.lru_cache functools.cache contextlib._BaseExitStack
    heapq itertools re.sub re.subn re.Pattern.sub re.Pattern.subn argparse csv json pickle marshal
    pprint tomllib hashlib.file_digest traceback.print_exc traceback.print_exception
    configparser.RawConfigParser.write configparser.RawConfigParser.read_file
    """,
    since=1,
)
define(
    Kind.ITERATES,
    """
    builtins.list.__init__ builtins.tuple.__new__ builtins.enumerate builtins.zip builtins.map
    builtins.filter builtins.iter builtins.sorted builtins.str.join builtins.bytes.join
    builtins.list.extend collections.deque.__init__ collections.deque.extend
    collections.Counter.__init__ collections.Counter.update heapq.nlargest heapq.nsmallest
    itertools.chain itertools.combinations itertools.cycle itertools.groupby itertools.islice
    itertools.permutations itertools.product itertools.zip_longest itertools.batched
    csv.DictWriter.__init__ csv.DictWriter.writerows csv.writer.writerow csv.writer.writerows
    """,
    since=1,
)
define(
    Kind.ITERATES_FIRST,
    """
    builtins.sum builtins.min builtins.max builtins.dict.fromkeys collections.OrderedDict.fromkeys
    """,
    since=1,
)
define(
    Kind.READ,
    """
    time datetime.datetime.now datetime.datetime.utcnow datetime.date.today datetime.datetime.today
    uuid secrets random.SystemRandom os.urandom gzip.compress email.utils.make_msgid
    email.utils.formatdate email.utils.localtime os.getenv os.getcwd os.getpid os.getppid os.getuid
    os.geteuid os.getgid os.getlogin os.uname multiprocessing..cpu_count os.cpu_count os.getloadavg
    os.times os.get_terminal_size os.isatty platform pwd grp getpass.getuser socket.gethostname
    tempfile.gettempdir os.stat os.lstat os.statvfs os.access os.listdir os.readlink os.path
    glob.glob filecmp.cmp shutil.which shutil.disk_usage shutil.get_terminal_size pathlib..absolute
    pathlib..cwd pathlib..exists pathlib..expanduser pathlib..glob pathlib..group pathlib..home
    pathlib..is_dir pathlib..is_file pathlib..is_symlink pathlib..iterdir pathlib..lstat
    pathlib..owner pathlib..read_bytes pathlib..read_text pathlib..readlink pathlib..resolve
    pathlib..rglob pathlib..samefile pathlib..stat glob.iglob
    """,
    since=1,
)
define(
    Kind.ACTIVITY,
    """
    libqueue.Run.info libqueue.Run.cancel builtins.breakpoint time.clock_settime
    logging.handlers.QueueListener importlib.metadata importlib.resources
    configparser.RawConfigParser.read xml..parse xml..iterparse xml..canonicalize xml..include
    xml.etree.ElementTree.ElementTree.__init__ email..as_string email..as_bytes
    """,
    since=1,
)
define(Kind.OUTPUT, "xml.etree.ElementTree.ElementTree.write", since=1)
define(
    Kind.HANDLE,
    """
    urllib.request.urlopen urllib.request.OpenerDirector.open http.client.HTTPConnection
    http.client.HTTPSConnection sqlite3.connect sqlite3.Connection.__init__ dbm.open shelve.open
    subprocess.Popen.__init__ os.popen zipfile.ZipFile.__init__ tarfile.TarFile.open
    gzip.GzipFile.__init__ tokenize.open fileinput.input mmap.mmap socket.create_connection
    socket.create_server socket.socket.connect socket.socket.connect_ex socket.socket.bind
    socket.socket.accept smtplib.SMTP.__init__ smtplib.SMTP_SSL.__init__ ftplib.FTP.__init__
    imaplib.IMAP4.__init__ imaplib.IMAP4_SSL.__init__
    concurrent.futures.thread.ThreadPoolExecutor.__init__
    concurrent.futures.process.ProcessPoolExecutor.__init__ multiprocessing.context.BaseContext.Pool
    multiprocessing.pool.ThreadPool.__init__ asyncio.taskgroups.TaskGroup.__init__
    asyncio.timeouts.timeout asyncio.subprocess io.FileIO.__init__ libqueue.Transaction
    filecmp.dircmp.__init__
    """,
    since=1,
)
define(Kind.STREAM, "io", since=1)
define(
    Kind.CONCURRENT,
    """
    threading.Thread.start thread.start_new_thread concurrent.futures multiprocessing
    asyncio.tasks.gather asyncio.tasks.create_task asyncio.tasks.ensure_future asyncio.tasks.wait
    asyncio.tasks.wait_for asyncio.tasks.as_completed asyncio.tasks.shield
    asyncio.base_events.BaseEventLoop.create_task signal.alarm signal.setitimer
    """,
    since=1,
)
define(
    Kind.PROCESS,
    """
    os.fork os.forkpty os.execl os.execle os.execlp os.execlpe os.execv os.execve os.execvp
    os.execvpe os.pipe os.pipe2 os.dup os.dup2 os.openpty os.setuid os.setgid os.chroot os.fwalk
    runpy
    """,
    since=1,
)

define(
    Kind.PURE,
    """
    libqueue.receive_any libqueue.wait libqueue.continue_as_new libqueue.Store.start_async
    libqueue.Store.result_async libqueue.Store.enqueue_async libqueue.Store.signal_async
    libqueue.adapt annotationlib glob.translate
    libqueue.testing.Store.run libqueue.testing.Store.result libqueue.testing.Store.result_async
    """,
    since=2,
)
define(Kind.READ, "os.process_cpu_count", since=2)
define(Kind.HANDLE, "concurrent.futures..InterpreterPoolExecutor", since=2)

# They are made inline and do not pickle, and libraries add their options to them.
adapt("argparse._ActionsContainer optparse.OptionContainer", Adapter(is_plain=True))
backstop.exempt(
    """
    logging logging.handlers warnings _py_warnings linecache weakref:__call__ platform ctypes.util
    tempfile:_get_default_tempdir asyncio.base_events:shutdown_default_executor
    libqueue._durable.codec.pickling:_row libqueue._durable.runtime.raw:try_to_connect
    """
)
