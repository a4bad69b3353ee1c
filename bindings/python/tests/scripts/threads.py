# refused: calls threading.Thread.start()
import shutil
import threading

thread = threading.Thread(target=shutil.copy, args=("sales.csv", "copy.csv"))
thread.start()  # Here.
thread.join()
