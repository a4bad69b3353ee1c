import pandas

writer = pandas.ExcelWriter("sales.xlsx", engine="openpyxl")
for region, rows in pandas.read_csv("sales.csv").head(4).groupby("region"):
    rows.to_excel(writer, sheet_name=region)
writer.sheets["north"]["A1"] = "row"
writer.close()

print([len(chunk) for chunk in pandas.read_csv("sales.csv", chunksize=150)])
